//! The files that usually hold secrets, and versions of them that hold none.

use std::ffi::OsStr;

const INERT_VALUE: &str = "hidden-by-postern";

const EXAMPLE_WORDS: [&str; 6] = [
    "example", "sample", "template", "dist", "defaults", "schema",
];
const KEY_FILES: [&str; 4] = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const KEY_STORE_EXTENSIONS: [&str; 2] = ["p12", "pfx"];
const KEY_EXTENSIONS: [&str; 4] = ["pem", "key", "p8", "ppk"];
/// A setting with one of these in its name is a secret, whatever its value.
const SECRET_WORDS: [&str; 8] = [
    "auth",
    "token",
    "pass",
    "pwd",
    "secret",
    "key",
    "credential",
    "salt",
];

/// How a file keeps its secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// `NAME=VALUE` lines, in which any value may be a secret.
    Environment,
    /// A tool's settings, of which a few are secrets.
    Settings,
    /// Nothing but logins or keys.
    OnlySecrets,
    /// A private key or a certificate.
    Pem,
}

impl Format {
    pub fn of(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        let extension = name.rsplit_once('.').map_or("", |(_, last)| last);
        if name == ".env" || name == ".dev.vars" || name.starts_with(".env.") {
            let is_example = name.split('.').any(|word| EXAMPLE_WORDS.contains(&word));
            return (!is_example).then_some(Self::Environment);
        }
        match name {
            ".npmrc" | ".yarnrc.yml" | ".pypirc" | ".envrc" => Some(Self::Settings),
            ".netrc" | ".git-credentials" | ".pgpass" => Some(Self::OnlySecrets),
            _ if KEY_STORE_EXTENSIONS.contains(&extension) => Some(Self::OnlySecrets),
            _ if KEY_FILES.contains(&name) || KEY_EXTENSIONS.contains(&extension) => {
                Some(Self::Pem)
            }
            _ => None,
        }
    }

    /// The content less its secrets. It is the same as `content` if there were none.
    pub fn inert_version(self, content: &[u8], holds_secret: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let text = String::from_utf8_lossy(content);
        let inert = match self {
            Self::OnlySecrets => String::new(),
            Self::Pem if text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key") => {
                String::new()
            }
            Self::Pem => text.to_string(),
            Self::Environment | Self::Settings => self.inert_lines(&text, &holds_secret),
        };
        if holds_secret(inert.as_bytes()) {
            Vec::new()
        } else if inert == text {
            content.to_vec()
        } else {
            inert.into()
        }
    }

    fn inert_lines(self, text: &str, holds_secret: &impl Fn(&[u8]) -> bool) -> String {
        let mut inert = String::new();
        let mut open_quote = None;
        for line in text.split_inclusive('\n') {
            // The rest of a value that spans several lines, such as a private key.
            if let Some(quote) = open_quote {
                open_quote = (!line.contains(quote)).then_some(quote);
                continue;
            }
            let is_secret = holds_secret(line.as_bytes());
            let Some((name, value)) = split_setting(line) else {
                let is_prose = line.trim().is_empty() || line.trim_start().starts_with('#');
                let is_kept = match self {
                    Self::Settings => !is_prose || !has_token(line),
                    _ => is_prose && !has_token(line),
                };
                if !is_secret && is_kept {
                    inert.push_str(line);
                }
                continue;
            };
            if !is_secret && self.is_harmless(name, value) {
                inert.push_str(line);
                continue;
            }
            inert.push_str(&format!("{name}{}\n", inert_value(value, is_secret)));
            let quote = value.chars().next().filter(|first| "\"'`".contains(*first));
            let is_comment = line.trim_start().starts_with('#');
            open_quote = quote.filter(|quote| !is_comment && value.matches(*quote).count() == 1);
        }
        inert
    }

    fn is_harmless(self, name: &str, value: &str) -> bool {
        let value = match value.split_once(" #") {
            Some((before, comment)) if !has_token(comment) && !value.starts_with(['"', '\'']) => {
                before.trim_end()
            }
            _ => value.trim_matches(['"', '\'']),
        };
        let is_reference = value.starts_with("${") && value.ends_with('}') && !value.contains(":-");
        if value.is_empty() || is_reference || matches!(value, "true" | "false") {
            return true;
        }
        let name = name.to_ascii_lowercase();
        // In `.npmrc`, a registry's address comes before the setting's own name.
        let own_name = name.rsplit_once("/:").map_or(&*name, |(_, own)| own);
        if SECRET_WORDS.iter().any(|word| own_name.contains(word)) || has_login(value) {
            return false;
        }
        match self {
            // A registry's URL may have a long id in its path.
            Self::Settings => value.contains("://") || !has_token(value),
            _ => is_short_word(value) || is_bare_url(value),
        }
    }
}

/// Splits `NAME=VALUE` or `NAME: VALUE` just before the value.
fn split_setting(line: &str) -> Option<(&str, &str)> {
    // A sentence in a comment is no setting.
    let is_comment = line.trim_start().starts_with('#');
    let separators = [line.find('='), line.find(": ").filter(|_| !is_comment)];
    let separator = separators.into_iter().flatten().min()?;
    let value = line[separator + 1..].trim_start_matches([' ', '\t']);
    let name = &line[..line.len() - value.len()];
    Some((name, value.trim_end()))
}

/// Whether `text` has a long word of letters and digits, as most keys are.
fn has_token(text: &str) -> bool {
    const MIN_TOKEN_BYTES: usize = 16;
    let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.any(|word| {
        let has_digit = word.bytes().any(|byte| byte.is_ascii_digit());
        word.len() >= MIN_TOKEN_BYTES && has_digit
    })
}

/// A URL stays one, since many programs parse it as they start.
fn inert_value(value: &str, is_secret: bool) -> String {
    let url = value.trim_matches(['"', '\'']).split_once("://");
    let Some((scheme, rest)) = url.filter(|(scheme, _)| is_short_word(scheme) && !is_secret) else {
        return INERT_VALUE.into();
    };
    let after_login = rest.rsplit('@').next().unwrap_or(rest);
    let address = after_login.split(['?', '#']).next().unwrap_or(after_login);
    // A webhook has its secret in its path.
    let mut parts = address.split('/');
    let host = parts.next().unwrap_or_default();
    let parts: Vec<&str> = parts.collect();
    let mut path: Vec<&str> = parts
        .iter()
        .copied()
        .take_while(|it| is_short_word(it))
        .collect();
    if path.len() < parts.len() {
        path.push(INERT_VALUE);
    }
    format!("{scheme}://{host}/{}", path.join("/"))
}

fn has_login(value: &str) -> bool {
    let url = value.split_once("://");
    url.is_some_and(|(_, rest)| rest.contains('@'))
}

/// True for the likes of `3000`, `development` and `us-east-1`.
fn is_short_word(value: &str) -> bool {
    let is_part = |part: &str| {
        let is_number = part.len() <= 5 && part.bytes().all(|byte| byte.is_ascii_digit());
        let is_like_v1 = part.len() <= 3 && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
        is_number
            || is_like_v1
            || (part.len() <= 12 && part.bytes().all(|byte| byte.is_ascii_lowercase()))
    };
    value.len() <= 24 && value.split(['-', '_', '.', ':', '+']).all(is_part)
}

fn is_bare_url(value: &str) -> bool {
    inert_value(value, false).trim_end_matches('/') == value.trim_end_matches('/')
}
