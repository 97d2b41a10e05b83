//! One run's credentials, ready to inject and to mask.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, StatusCode};

use super::{
    caller_secrets::CallerSecrets,
    client::TokenClient,
    error::{BadSecret, FetchError, Unavailable},
    inject::PreparedCredential,
    issued_tokens::IssuedTokens,
    lease::Lease,
    secret::Secret,
    source::{self, LoadContext, Loaded},
    store::SecretStore,
};
use crate::{
    audit::RecordedPermit,
    error::ErrorCode,
    policy::{Credential, DEFAULT_PLACEHOLDER, Permit},
    redact::{Needles, Unmaskable},
    rules::parameters::Parameters,
    text::Name,
};

/// How many replaced secrets stay masked. An origin may still echo a secret after it was rotated.
const MAX_RETIRED_SECRETS: usize = 8;

/// The credentials of one run under one policy, with their secrets as they were last read.
pub struct Keyring {
    credentials: BTreeMap<Name, Result<LoadedCredential, Unavailable>>,
    /// The spellings of the current secrets, followed by those of retired secrets.
    masked: Arc<[Secret]>,
    /// Shared with the run's earlier and later keyrings.
    issued_tokens: Arc<IssuedTokens>,
}

/// A credential whose source has been read.
pub struct LoadedCredential {
    credential: Arc<Credential>,
    /// What the source read on this machine, which for Vault is what Postern logs in with.
    local_secret: Option<Secret>,
    value: CredentialValue,
}

/// Where a request gets a credential's value.
#[derive(Clone)]
enum CredentialValue {
    /// The local secret itself.
    Fixed(Arc<PreparedCredential>),
    /// A value that is fetched or minted, and expires.
    Leased(Arc<Lease>),
}

impl Keyring {
    /// Reads every local secret now. A credential whose secret cannot be read is kept with the
    /// reason, and its requests are refused. Nothing is fetched or minted until a request needs it.
    pub fn load(
        credentials: &[Arc<Credential>],
        store: &SecretStore,
        workspace: &Name,
        caller: &CallerSecrets,
        previous: Option<&Self>,
    ) -> Result<Self, Unmaskable> {
        let issued_tokens = match previous {
            Some(previous) => previous.issued_tokens.clone(),
            None => Arc::new(IssuedTokens::new()?),
        };
        let context = LoadContext {
            store,
            workspace,
            caller,
        };

        let mut loaded = BTreeMap::new();
        for credential in credentials {
            let earlier = previous.and_then(|keyring| keyring.get(&credential.name));
            let result = LoadedCredential::load(credential, earlier, &context, &issued_tokens);
            loaded.insert(credential.name.clone(), result);
        }

        let masked = secrets_to_mask(loaded.values().flatten(), previous);
        issued_tokens.mask_while_held(&masked)?;
        Ok(Self {
            credentials: loaded,
            masked,
            issued_tokens,
        })
    }

    /// Returns `None` if there is no such credential, or if it could not be loaded.
    fn get(&self, name: &Name) -> Option<&LoadedCredential> {
        self.credentials.get(name)?.as_ref().ok()
    }

    /// Whether a credential of this name has been loaded. It may lead elsewhere than one that an
    /// earlier policy had by that name.
    pub fn has(&self, name: &Name) -> bool {
        self.get(name).is_some()
    }

    /// Whether two keyrings of one policy read the same local secrets, and lack the same ones.
    pub fn has_same_secrets(&self, other: &Self) -> bool {
        self.local_secrets().eq(other.local_secrets())
    }

    /// One item for each credential, which is `None` if the credential could not be loaded.
    fn local_secrets(&self) -> impl Iterator<Item = Option<&Option<Secret>>> {
        self.credentials
            .values()
            .map(|result| Some(&result.as_ref().ok()?.local_secret))
    }

    /// The credentials that could not be loaded, and those whose last renewal failed and left them
    /// no value.
    pub fn unavailable(&self) -> impl Iterator<Item = (&Name, Unavailable)> {
        self.credentials.iter().filter_map(|(name, result)| {
            let reason = match result {
                Ok(loaded) => loaded.renewal_error()?.into(),
                Err(reason) => reason.clone(),
            };
            Some((name, reason))
        })
    }

    /// [`Self::unavailable`], with each reason in words.
    pub fn unavailable_reasons(&self) -> BTreeMap<Name, String> {
        self.unavailable()
            .map(|(name, reason)| (name.clone(), reason.to_string()))
            .collect()
    }

    /// Fails unless each credential of `permit`'s service has been loaded.
    pub fn check_available(&self, permit: &Permit) -> Result<(), ErrorCode> {
        let mut credentials = permit.service().credentials.iter();
        credentials.try_for_each(|credential| self.loaded(credential).map(drop))
    }

    /// The name is not enough, as another policy may send a credential of that name elsewhere.
    pub fn loaded(&self, credential: &Arc<Credential>) -> Result<&LoadedCredential, ErrorCode> {
        match self.get(&credential.name) {
            Some(loaded) if Arc::ptr_eq(credential, &loaded.credential) => Ok(loaded),
            _ => Err(ErrorCode::CredentialUnavailable),
        }
    }

    /// What the redactor must look for in the run's responses.
    pub fn needles(&self) -> &Arc<Needles> {
        &self.issued_tokens.needles
    }

    /// Ends the run's leases. If tokens are left to revoke, returns the future that revokes them,
    /// which has its own timeouts.
    pub fn end(&self, client: Arc<TokenClient>) -> Option<impl Future<Output = ()> + Send + use<>> {
        let has_tokens_to_revoke = self.issued_tokens.end();
        if !has_tokens_to_revoke {
            return None;
        }
        let issued_tokens = self.issued_tokens.clone();
        Some(async move { issued_tokens.revoke_all(&client).await })
    }
}

/// The spellings of the `loaded` secrets, followed by the latest that only `previous` masked.
fn secrets_to_mask<'a>(
    loaded: impl Iterator<Item = &'a LoadedCredential>,
    previous: Option<&Keyring>,
) -> Arc<[Secret]> {
    let mut secrets: Vec<&Secret> = loaded.flat_map(LoadedCredential::spellings).collect();
    if let Some(previous) = previous {
        let retired: Vec<&Secret> = previous
            .masked
            .iter()
            .filter(|secret| !secrets.contains(secret))
            .take(MAX_RETIRED_SECRETS)
            .collect();
        secrets.extend(retired);
    }
    secrets.into_iter().cloned().collect()
}

impl LoadedCredential {
    /// `earlier` is the credential of the same name in the run's previous keyring.
    fn load(
        credential: &Arc<Credential>,
        earlier: Option<&Self>,
        context: &LoadContext,
        issued_tokens: &Arc<IssuedTokens>,
    ) -> Result<Self, Unavailable> {
        if credential.disabled {
            return Err(Unavailable::Disabled);
        }
        let loaded = source::load(&credential.source, context)?;
        let local_secret = loaded.local_secret().cloned();
        if credential.placeholder != DEFAULT_PLACEHOLDER
            && let Some(secret) = &local_secret
            && credential.placeholder.contains(secret.text())
        {
            let problem = "it is written in `placeholder`, which the run is given";
            return Err(BadSecret::Invalid(problem).into());
        }

        let value = if let Some(earlier) = earlier
            && earlier.credential.source == credential.source
            && earlier.credential.injection == credential.injection
            && earlier.local_secret == local_secret
        {
            // Nothing has changed, so a lease keeps its token and its back-off.
            earlier.value.clone()
        } else if let Loaded::Ready(secret) = &loaded
            && credential.source.mint.is_none()
        {
            let prepared = PreparedCredential::new(&credential.injection, secret.clone())?;
            CredentialValue::Fixed(Arc::new(prepared))
        } else {
            let refresh_tokens = context.store.refresh_tokens(context.workspace);
            let lease = Lease::new(
                credential.clone(),
                loaded,
                issued_tokens.clone(),
                refresh_tokens,
            )?;
            CredentialValue::Leased(Arc::new(lease))
        };
        Ok(Self {
            credential: credential.clone(),
            local_secret,
            value,
        })
    }

    /// The forms of the local secret that an origin could echo.
    fn spellings(&self) -> &[Secret] {
        match &self.value {
            CredentialValue::Fixed(prepared) => &prepared.spellings,
            CredentialValue::Leased(lease) => &lease.spellings,
        }
    }

    fn renewal_error(&self) -> Option<FetchError> {
        match &self.value {
            CredentialValue::Fixed(_) => None,
            CredentialValue::Leased(lease) => lease.error(),
        }
    }

    /// Whether this very credential goes with `permit`'s request.
    fn serves(&self, permit: &Permit) -> bool {
        let mut credentials = permit.credentials();
        credentials.any(|credential| Arc::ptr_eq(credential, &self.credential))
    }

    /// The secret's text for a declared tool's template, if the credential's owner allows that.
    pub fn for_template(&self, permit: &RecordedPermit) -> Option<&str> {
        let is_fixed = matches!(self.value, CredentialValue::Fixed(_));
        if !self.serves(permit) || !self.credential.in_tools || !is_fixed {
            return None;
        }
        self.local_secret.as_ref().map(Secret::text)
    }

    /// The value that `permit`'s request is to carry. The redactor knows the value by the time that
    /// it is returned. `client` is called only if the value must be renewed.
    pub async fn prepare(
        &self,
        permit: &RecordedPermit,
        parameters: &Parameters,
        client: impl FnOnce() -> Arc<TokenClient>,
    ) -> Result<Arc<PreparedCredential>, FetchError> {
        if !self.serves(permit) {
            return Err(ErrorCode::CredentialUnavailable.into());
        }
        match &self.value {
            CredentialValue::Fixed(prepared) => Ok(prepared.clone()),
            CredentialValue::Leased(lease) => match lease.fresh_value(parameters) {
                Some(prepared) => Ok(prepared),
                // Boxed, so that the rare renewal does not enlarge every request's future.
                None => Box::pin(lease.renew(parameters, client())).await,
            },
        }
    }

    /// Learns from an origin's 4xx response to a request that carried `prepared`.
    pub fn on_client_error(
        &self,
        prepared: &Arc<PreparedCredential>,
        status: StatusCode,
        headers: &HeaderMap,
    ) {
        if let Some(signer) = prepared.signer() {
            signer.set_clock(headers);
        }
        if status == StatusCode::UNAUTHORIZED {
            self.invalidate(prepared);
        }
    }

    /// Has a value that an origin refused be renewed, if it can be.
    pub fn invalidate(&self, prepared: &Arc<PreparedCredential>) {
        if let CredentialValue::Leased(lease) = &self.value {
            lease.invalidate(prepared);
        }
    }
}
