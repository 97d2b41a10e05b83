//! Catching a token that was pasted where its variable, file or stored name belongs. The policy
//! goes into the audit log, and would take the token with it.

use crate::{
    document::{Diagnostics, FieldPath},
    policy::spec::{CredentialSpec, LocalSource},
};

/// How the tokens of Anthropic, OpenAI, GitHub, GitLab, Google, Linear, npm, PyPI, Slack, Stripe and
/// Vault start.
const TOKEN_PREFIXES: &[&str] = &[
    "sk-",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "AIza",
    "lin_api_",
    "npm_",
    "pypi-",
    "xoxb-",
    "xoxp-",
    "sk_live_",
    "hvs.",
];
const MIN_RANDOM_CHARACTERS: usize = 20;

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
    if looks_like_token(&name) {
        diagnostics.add(
            &spec.local_source_field(field),
            "this looks like the secret itself, and a policy only says where a secret is",
            "put it in a variable, and write the variable's name, like `{env: API_TOKEN}`",
        );
    }
}

/// A prefix alone is not enough, as `npm_config_token` is a name.
fn looks_like_token(text: &str) -> bool {
    let has_prefix = TOKEN_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
    let mut words = text.split(|character: char| !character.is_ascii_alphanumeric());
    has_prefix && words.any(looks_random)
}

fn looks_random(word: &str) -> bool {
    word.len() >= MIN_RANDOM_CHARACTERS
        && word.bytes().any(|byte| byte.is_ascii_uppercase())
        && word.bytes().any(|byte| byte.is_ascii_lowercase())
        && word.bytes().any(|byte| byte.is_ascii_digit())
}
