//! The one place where a refusal becomes a response.

use http::{
    HeaderValue,
    header::{CONNECTION, RETRY_AFTER},
};
use serde_json::json;

use crate::{
    audit::Decision,
    error::{ErrorCode, Refusal},
    protocols::{OwnResponse, full_response},
};

/// Where a run can read what it was refused, and how its user can allow that.
pub const REFUSALS_URL: &str = "http://postern.internal/refusals";

/// The body is Postern's JSON, or the protocol's own form. The headers are the same for either.
pub fn error_response(refusal: Refusal, is_http1: bool) -> OwnResponse {
    let code = refusal.code;
    let mut response = match refusal.body {
        Some(body) => full_response(body.status, body.content_type, body.bytes),
        None => {
            let mut body = json!({
                "code": code.code(),
                "message": refusal.message(),
                "auditId": refusal.audit_id,
            });
            // That list does not have the requests that failed on their way to the origin.
            if Decision::for_error(code) == Decision::Refused {
                body["help"] = REFUSALS_URL.into();
            }
            full_response(code.status(), "application/json", format!("{body}\n"))
        }
    };

    let headers = response.headers_mut();
    headers.insert("postern-refusal", HeaderValue::from_static(code.code()));
    if let Some(id) = refusal.audit_id {
        headers.insert("postern-audit-id", id.into());
    }
    if matches!(
        code,
        ErrorCode::RateLimited | ErrorCode::TooManyConnections | ErrorCode::ShuttingDown
    ) {
        headers.insert(RETRY_AFTER, 1.into());
    }
    let ends_connection = matches!(
        code,
        ErrorCode::AmbiguousFraming | ErrorCode::Malformed | ErrorCode::ShuttingDown
    );
    if is_http1 && ends_connection {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
