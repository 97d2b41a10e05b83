//! OAuth's refresh grant, as an agent sends it: the request, and what the answer changes.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::form_urlencoded;
use zeroize::Zeroizing;

use super::file::LoginFile;
use crate::profiles::{
    search_path::entries,
    spec::{Encoding, RefreshSpec},
};

/// Assumed if the server does not say.
const DEFAULT_LIFETIME_SECONDS: u64 = 15 * 60;
const MAX_LIFETIME_SECONDS: u64 = 365 * 24 * 60 * 60;

/// The body of a request to a token endpoint.
pub struct Grant {
    pub content_type: &'static str,
    pub body: String,
}

/// A token endpoint's answer.
#[derive(Deserialize)]
pub struct Tokens {
    pub access_token: Zeroizing<String>,
    /// If there is one, the earlier one is spent.
    refresh_token: Option<Zeroizing<String>>,
    id_token: Option<Zeroizing<String>>,
    /// Of any type, as failing to read an answer would lose the new refresh token.
    #[serde(default)]
    expires_in: Value,
}

impl Grant {
    /// `program` is the agent's own file, which may have the client's secret.
    pub fn new(spec: &RefreshSpec, file: &LoginFile, program: &Path) -> Result<Self> {
        let refresh_token = file.refresh_token().context("it has no refresh token")?;
        let mut fields = vec![
            ("grant_type", "refresh_token".to_owned()),
            ("refresh_token", refresh_token.to_owned()),
            ("client_id", spec.client_id.clone()),
        ];
        if let Some(marker) = &spec.client_secret_after {
            let secret = text_after(marker, program)
                .context("the agent's scripts do not have its client secret")?;
            fields.push(("client_secret", secret));
        }
        if let Some(pointer) = &spec.scopes
            && let Some(Value::Array(scopes)) = file.member(pointer)
        {
            let scopes: Vec<&str> = scopes.iter().filter_map(Value::as_str).collect();
            fields.push(("scope", scopes.join(" ")));
        }
        Ok(Self::encode(fields, spec.encoding))
    }

    fn encode(fields: Vec<(&str, String)>, encoding: Encoding) -> Self {
        match encoding {
            Encoding::Form => Self {
                content_type: "application/x-www-form-urlencoded",
                body: form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(fields)
                    .finish(),
            },
            Encoding::Json => {
                let mut members = Map::new();
                for (name, value) in fields {
                    members.insert(name.into(), value.into());
                }
                Self {
                    content_type: "application/json",
                    body: Value::Object(members).to_string(),
                }
            }
        }
    }
}

impl Tokens {
    /// Changes the members of `file` that the agent would change. The tokens came at `time`.
    pub fn put_in(&self, file: &mut LoginFile, spec: &RefreshSpec, time: SystemTime) {
        let token_pointer = file.spec.token.clone();
        file.set(&token_pointer, self.access_token.as_str().into());
        if let Some(token) = &self.refresh_token {
            file.set(&spec.refresh_token, token.as_str().into());
        }
        if let Some(pointer) = &spec.id_token
            && let Some(token) = &self.id_token
        {
            file.set(pointer, token.as_str().into());
        }
        if let Some(pointer) = &spec.expires_at {
            let expiry = time + self.lifetime();
            let since_epoch = expiry.duration_since(SystemTime::UNIX_EPOCH);
            let milliseconds = since_epoch.unwrap_or_default().as_millis() as u64;
            file.set(pointer, milliseconds.into());
        }
        if let Some(pointer) = &spec.refreshed_at {
            file.set(pointer, humantime::format_rfc3339(time).to_string().into());
        }
    }

    fn lifetime(&self) -> Duration {
        let seconds = self.expires_in.as_u64().unwrap_or(DEFAULT_LIFETIME_SECONDS);
        Duration::from_secs(seconds.min(MAX_LIFETIME_SECONDS))
    }
}

/// Google gives an installed application a client secret, which ships in its code. It is the
/// agent's, so it is read from the user's copy of the agent and is not in a profile.
fn text_after(marker: &str, program: &Path) -> Option<String> {
    let mut scripts = entries(program.parent()?);
    scripts.retain(|path| path.is_file() && path.extension().is_some_and(|it| it == "js"));
    scripts.into_iter().find_map(|path| {
        let script = fs::read(path).ok()?;
        let start = memchr::memmem::find(&script, marker.as_bytes())? + marker.len();
        let word = (script[start..].iter().copied().map(char::from))
            .take_while(|it| it.is_ascii_alphanumeric() || "-_".contains(*it));
        Some(word.collect())
    })
}
