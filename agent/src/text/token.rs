//! Recognising a provider's token where a person has pasted it in the place of a name.

use super::display::SECRET_MASK;

/// How the tokens of Anthropic, OpenAI, Groq, xAI, Hugging Face, GitHub, GitLab, Google, Linear, npm,
/// PyPI, Slack, Stripe and Vault start, and how a JWT does.
const PREFIXES: &[&str] = &[
    "sk-",
    "gsk_",
    "xai-",
    "hf_",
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
    "eyJ",
];
const MIN_RANDOM_CHARACTERS: usize = 20;
/// What stands before a token, as in `Bearer TOKEN`, `NAME=TOKEN` or `${TOKEN}`.
const SEPARATORS: [char; 5] = [' ', '=', ':', '$', '{'];

/// Whether `text` has a token in it. A token without a well-known prefix is not found.
pub fn holds_token(text: &str) -> bool {
    text.split(SEPARATORS).any(looks_like_token)
}

/// A name that a person gave, for a message or a log. It is not for a run's text, which could then
/// hide itself.
pub fn mask_token(name: &str) -> &str {
    if holds_token(name) { SECRET_MASK } else { name }
}

/// A prefix alone is not enough, as `npm_config_token` is a name.
fn looks_like_token(text: &str) -> bool {
    let has_prefix = PREFIXES.iter().any(|prefix| text.starts_with(prefix));
    let mut words = text.split(|character: char| !character.is_ascii_alphanumeric());
    has_prefix && words.any(looks_random)
}

/// A name in camel case has few capitals and digits, and a hash has letters of one case.
fn looks_random(word: &str) -> bool {
    let count = |is_of_kind: fn(&u8) -> bool| word.bytes().filter(is_of_kind).count();
    let capitals = count(u8::is_ascii_uppercase);
    let has_both_cases = capitals > 0 && count(u8::is_ascii_lowercase) > 0;
    word.len() >= MIN_RANDOM_CHARACTERS
        && has_both_cases
        && capitals + count(u8::is_ascii_digit) > word.len() / 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_told_from_a_name() {
        for token in [
            "ghp_Madeup000madeup000madeup000",
            "hf_MaDeUpMaDeUpMaDeUpMaDeUp",
            "sk-ant-api03-MadeUp0MadeUp0MadeUp0-AA",
            "eyJhbGciOiJIUzI1NiJ9.e30.made-up",
            "Bearer ghp_MadeUp0MadeUp0MadeUp0",
            "GITHUB_TOKEN=ghp_MadeUp0MadeUp0MadeUp0",
            "${ghp_MadeUp0MadeUp0MadeUp0}",
        ] {
            assert!(holds_token(token), "{token}");
        }
        for name in [
            "npm_config_authTokenForTheInternalRegistry2",
            "github_pat_ForTeam24",
            "github_pat_ProductionDeployBot2024",
            "hf_ReadOnlyInferenceToken2025",
            "npm_5f3a9c1e7b2d4f6a8c0e5f3a",
            "npm_5F3A9C1E7B2D4F6A8C0E5F3A",
            "task-MadeUp0MadeUp0MadeUp0",
        ] {
            assert!(!holds_token(name), "{name}");
        }
    }
}
