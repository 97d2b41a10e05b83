//! Calling a login's token endpoint, or its provider, from the process that started the run.
//!
//! The call is dialled and recorded as a credential's is. The run's log may be the daemon's, so the
//! record goes in a log of its own, in the user's state folder.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use http::{HeaderValue, Method, header::AUTHORIZATION};
use serde_json::{Map, Value, json};
use tokio::{runtime, time::sleep};
use zeroize::Zeroizing;

use super::grant::Grant;
use crate::{
    audit::{AuditLog, LogName, LogSettings, NoObserver, SigningKey},
    credentials::{TokenClient, TokenRequest, TokenResponse},
    document::Diagnostics,
    files,
    policy::{BoundPolicy, CompileContext, Policy, TokenEndpoint, spec::PolicySpec},
    rules::parameters::Parameters,
    text::Name,
    upstream::{Dialler, DiallerSettings},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// Far more than one call's records take.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// What one call takes, besides its body.
pub struct EndpointCall<'a> {
    pub url: &'a str,
    pub credential: &'a Name,
    pub network: DiallerSettings,
    pub log_folder: &'a Path,
}

impl EndpointCall<'_> {
    /// Sends `grant`, and calls `heartbeat` every few seconds until the answer is there.
    pub fn refresh(self, grant: Grant, heartbeat: impl Fn()) -> Result<TokenResponse> {
        let request = self.post("mint")?.with_body(grant.content_type, grant.body);
        self.send(request, heartbeat)
    }

    /// Sends `question` with the login's access token.
    pub fn ask(self, token: &str, question: &Map<String, Value>) -> Result<TokenResponse> {
        let bearer = Zeroizing::new(format!("Bearer {token}"));
        let mut bearer = HeaderValue::from_str(&bearer).context("its token is damaged")?;
        bearer.set_sensitive(true);
        let request = self
            .post("ask")?
            .with_header(AUTHORIZATION, bearer)
            .with_body("application/json", serde_json::to_string(question)?);
        self.send(request, || ())
    }

    /// `action` is what the audit log calls the request.
    fn post(&self, action: &'static str) -> Result<TokenRequest> {
        let call = TokenEndpoint::at(self.url, &self.network.addresses)
            .and_then(|endpoint| endpoint.call(self.credential, Method::POST, "").ok())
            .context("its `url` is not like `https://login.example.com/token`")?;
        Ok(TokenRequest::new(call, action))
    }

    fn send(self, request: TokenRequest, heartbeat: impl Fn()) -> Result<TokenResponse> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = TokenClient {
            audit: Arc::new(self.create_log()?),
            dialler: Arc::new(Dialler::new(self.network, runtime.handle().clone())?),
            policy: Arc::new(empty_policy()?),
        };
        let response = runtime.block_on(async {
            let mut sending = Box::pin(client.send(request));
            loop {
                tokio::select! {
                    response = &mut sending => return response,
                    () = sleep(HEARTBEAT_INTERVAL) => heartbeat(),
                }
            }
        });
        // A log without its seal shows as such. Failing here would lose the new tokens.
        client.audit.seal();
        Ok(response?)
    }

    fn create_log(&self) -> Result<AuditLog> {
        let folder = self.log_folder;
        let key = SigningKey::open(&folder.join("audit.key"), &folder.join("audit.pub"))?;
        let settings = LogSettings {
            key: Arc::new(key),
            observer: Arc::new(NoObserver),
            max_bytes: MAX_LOG_BYTES,
            extra_members: String::new(),
        };
        let id = Name::for_run(SystemTime::now(), files::random_bytes()?);
        let name = LogName::new(&Name::default_workspace(), &id);
        let about = json!({"login": self.credential});
        AuditLog::create(&folder.join(format!("{id}.jsonl")), name, settings, about)
    }
}

/// The client asks a policy only which parameters to keep out of the log, and this call has none.
fn empty_policy() -> Result<BoundPolicy> {
    let spec = PolicySpec {
        version: Some(1),
        ..PolicySpec::default()
    };
    let policy = Policy::compile(spec, &CompileContext::default(), Diagnostics::default())?;
    Ok(BoundPolicy::new(policy, Parameters::new())?)
}
