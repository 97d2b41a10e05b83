//! Catching a token that was pasted where its variable, file or stored name belongs. The policy
//! goes into the audit log, and would take the token with it.

use crate::{
    document::{Diagnostics, FieldPath},
    policy::spec::{CredentialSpec, LocalSource},
    text::holds_token,
};

/// The message does not repeat the token.
pub fn check_for_pasted_token(
    spec: &CredentialSpec,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) {
    let name = match spec.local_source() {
        Some(LocalSource::Env(name) | LocalSource::Caller(name) | LocalSource::Store(name)) => name,
        Some(LocalSource::File(path)) => {
            let file_name = path.file_name().unwrap_or_default();
            file_name.to_string_lossy().into_owned()
        }
        _ => return,
    };
    if holds_token(&name) {
        diagnostics.add(
            &spec.local_source_field(field),
            "this looks like the secret itself, and a policy only says where a secret is",
            "put it in a variable, and write the variable's name, like `{env: API_TOKEN}`",
        );
    }
}
