//! The user's real login file, which no run sees.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Map, Value, json};
use zeroize::Zeroizing;

use crate::{
    files::{self, Survive},
    profiles::{
        spec::{LoginSpec, PlaceholderSpec},
        user_paths,
    },
    text::sha256,
};

/// Claude Code keeps a key in a file that also holds each project's settings.
const MAX_BYTES: usize = 64 << 20;
/// The year 2100, so that the agent never tries to renew a placeholder.
const PLACEHOLDER_EXPIRY: u64 = 4_102_444_800;

/// A login file, as it was when it was read.
pub struct LoginFile {
    /// With its links resolved, so that writing the file keeps a link to it.
    pub path: PathBuf,
    pub spec: LoginSpec,
    content: Value,
}

impl LoginFile {
    /// `None` if the user has no such login.
    pub fn open(spec: &LoginSpec, home: &Path) -> Result<Option<Self>> {
        let path = user_paths::expand(&spec.file, home);
        let context = || format!("cannot read the login in {}", path.display());
        let Some(path) = files::if_present(path.canonicalize()).with_context(context)? else {
            return Ok(None);
        };
        let file = Self {
            content: read_json(&path).with_context(context)?,
            path,
            spec: spec.clone(),
        };
        Ok(file.token().is_some().then_some(file))
    }

    pub fn token(&self) -> Option<&str> {
        self.text(&self.spec.token)
    }

    pub fn refresh_token(&self) -> Option<&str> {
        self.text(&self.spec.refresh.as_ref()?.refresh_token)
    }

    /// What tells this account from the user's others. It is the same after a refresh, unless the
    /// login has no ID token and the token that stands in for it changes.
    pub fn account_digest(&self) -> String {
        let subject = self.subject();
        let identity = subject.as_deref().or(self.refresh_token()).or(self.token());
        hex::encode(sha256(identity.unwrap_or_default().as_bytes()))
    }

    /// The provider's id for the user, from the ID token.
    fn subject(&self) -> Option<String> {
        let pointer = self.spec.refresh.as_ref()?.id_token.as_ref()?;
        let claims = claims_of(self.text(pointer)?)?;
        Some(claims.get("sub")?.as_str()?.to_owned())
    }

    pub fn expires_within(&self, margin: Duration) -> bool {
        let expiry = self.expiry();
        expiry.is_some_and(|expiry| expiry <= SystemTime::now() + margin)
    }

    /// `None` for a token that is not known to expire.
    fn expiry(&self) -> Option<SystemTime> {
        let since_epoch = match &self.spec.refresh.as_ref()?.expires_at {
            Some(pointer) => Duration::from_millis(self.member(pointer)?.as_f64()? as u64),
            None => Duration::from_secs(claims_of(self.token()?)?.get("exp")?.as_u64()?),
        };
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)
    }

    pub fn member(&self, pointer: &str) -> Option<&Value> {
        self.content.pointer(pointer)
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.member(pointer)?
            .as_str()
            .filter(|text| !text.is_empty())
    }

    pub fn set(&mut self, pointer: &str, value: Value) {
        set_member(&mut self.content, pointer, value);
    }

    /// Replaces the file in one step, and waits for the disk: the old refresh token is spent.
    pub fn save(&self) -> Result<()> {
        let bytes = Zeroizing::new(serde_json::to_vec_pretty(&self.content)?);
        files::write_atomically(&self.path, &bytes, Survive::PowerLoss)
    }

    /// The members of the file that the run gets. Fails if they would hold a real token.
    pub fn placeholder(&self, spec: &PlaceholderSpec) -> Result<Map<String, Value>> {
        let mut placeholder = Value::Object(spec.json.clone());
        for pointer in &spec.copy {
            if let Some(value) = self.member(pointer) {
                set_member(&mut placeholder, pointer, value.clone());
            }
        }
        for (pointer, names) in &spec.copy_claims {
            let mut claims = self.text(pointer).and_then(claims_of).unwrap_or_default();
            claims.retain(|name, _| names.contains(name));
            set_member(&mut placeholder, pointer, unsigned_jwt(claims).into());
        }

        let text = placeholder.to_string();
        let mut secrets = (self.spec.secret_pointers().into_iter())
            .filter_map(|pointer| self.member(pointer))
            .filter(|secret| secret.as_str().is_some_and(|text| !text.is_empty()));
        if secrets.any(|secret| text.contains(&secret.to_string())) {
            return Err(anyhow!(
                "the profile's `copy` would put a real token in the run"
            ));
        }
        Ok(serde_json::from_value(placeholder)?)
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let bytes = Zeroizing::new(files::read_bounded(path, MAX_BYTES)?);
    // The parser's own message could quote a token.
    serde_json::from_slice(&bytes)
        .map_err(|error| anyhow!("it is damaged at line {}", error.line()))
}

/// Sets a member, and makes the objects above it.
fn set_member(document: &mut Value, pointer: &str, value: Value) {
    let names = pointer.rsplit('/').filter(|name| !name.is_empty());
    let patch = names.fold(value, |inner, name| json!({name: inner}));
    json_patch::merge(document, &patch);
}

/// The claims of a JWT. Its signature is not checked, as only the provider relies on them.
fn claims_of(token: &str) -> Option<Map<String, Value>> {
    let payload = token.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

fn unsigned_jwt(mut claims: Map<String, Value>) -> String {
    claims.insert("exp".into(), PLACEHOLDER_EXPIRY.into());
    let header = r#"{"alg":"none"}"#;
    let payload = Value::Object(claims).to_string();
    [header, &payload, "postern-placeholder"]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".")
}
