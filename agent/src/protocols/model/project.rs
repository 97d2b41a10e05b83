//! Holding a run to one Google Cloud project, on Gemini Code Assist.
//!
//! Anyone can let the user's account use a project of theirs, and log the prompts that it gets. A
//! request can name a project in its body, in a model's name and in a header.

use http::HeaderName;

use super::{api::Operation, contents::Asks};
use crate::{
    document::ValueError,
    error::{ErrorCode, ProxyError},
    protocols::body_format::UnreadableBody,
    text::quoted,
};

/// Google's own headers that are known to name no project.
const HARMLESS_HEADERS: [&str; 1] = ["x-goog-api-client"];

/// Checks a policy's project. An old id starts with a domain, as in `example.com:acme`.
pub fn check_project(id: &str) -> Result<(), ValueError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte);
    let starts_plainly = id.starts_with(|first: char| first.is_ascii_alphanumeric());
    if !starts_plainly || !id.bytes().all(is_plain) {
        return Err(ValueError::new(
            format!("{} is not one project's id", quoted(id)),
            "write it like `acme-123`, with no `*` or parameter",
        ));
    }
    Ok(())
}

/// Refuses a request whose project could be another than its `project` field says.
pub fn check_unambiguous(asks: &Asks, operation: Operation) -> Result<(), UnreadableBody> {
    // Gemini CLI counts tokens without a project.
    if asks.project.is_none() && !operation.is_free() {
        return Err("it names no project");
    }
    // Such as `projects/other/locations/global/endpoints/1`.
    if asks.models.iter().any(|model| model.contains('/')) {
        return Err("a model's name is a path, which could lead to another project");
    }
    Ok(())
}

/// Refuses a request that names any project but `allowed`.
pub fn judge(asks: &Asks, allowed: Option<&str>) -> Result<(), ProxyError> {
    match asks.project.as_deref() {
        Some(named) if Some(named) != allowed => Err(ProxyError::in_own_message(
            ErrorCode::ArgumentNotAllowed,
            format!("the project {} is not the policy's", quoted(named)),
        )),
        _ => Ok(()),
    }
}

/// Whether Google might read a project from this header, as from `x-goog-user-project` and
/// `x-goog-request-params`.
pub fn may_be_named_in(header: &HeaderName) -> bool {
    let name = header.as_str();
    let is_googles = name.starts_with("x-goog") || name.starts_with("x_goog");
    is_googles && !HARMLESS_HEADERS.contains(&name)
}
