//! One run's secrets, ready to inject and to mask.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderName, HeaderValue, Uri, header::AUTHORIZATION, request::Parts};
use percent_encoding::percent_encode;
use zeroize::Zeroizing;

use super::{
    secret::{BadSecret, Secret, Unavailable},
    store::Store,
};
use crate::{
    audit::Recorded,
    policy::{Credential, ESCAPED_IN_QUERY, Injection, Permit, query_name_is, spec::SecretSource},
    redact::{self, Needles, Unmaskable},
    refusal::Refusal,
    text::{Name, same_header},
};

/// An origin may still echo a secret for a while after it was rotated.
const MAX_RETIRED: usize = 8;

pub struct Keyring {
    keys: BTreeMap<Name, Result<Key, Unavailable>>,
    retired: Vec<Secret>,
    needles: Arc<Needles>,
}

pub struct Key {
    credential: Arc<Credential>,
    /// The secret, then the Basic token if there is one.
    spellings: Vec<Secret>,
    form: Form,
}

enum Form {
    Header(HeaderName, HeaderValue),
    Query { name: String, pair: Zeroizing<String> },
}

impl Keyring {
    /// Reads every secret now. One that cannot be had is kept as its reason, and refuses its requests.
    pub fn load(
        credentials: &[Arc<Credential>],
        store: &Store,
        workspace: &Name,
        previous: Option<&Self>,
    ) -> Result<Self, Unmaskable> {
        let load = |credential: &Arc<Credential>| {
            let secret = match &credential.source {
                _ if credential.disabled => return Err(Unavailable::SwitchedOff),
                SecretSource::Env(variable) => Secret::from_env(variable)?,
                SecretSource::File(path) => Secret::from_file(path)?,
                SecretSource::Kubernetes { name, key } => store.get_from_cluster(name, key)?,
                SecretSource::Store(name) => store.get(workspace, name).map_err(Unavailable::Store)?,
            };
            Ok(Key::new(credential.clone(), secret)?)
        };
        let keys: BTreeMap<_, _> = credentials.iter().map(|it| (it.name.clone(), load(it))).collect();

        let current: Vec<&Secret> = Self::spellings(&keys).collect();
        let earlier = previous.into_iter().flat_map(|it| Self::spellings(&it.keys).chain(&it.retired));
        let retired: Vec<Secret> =
            earlier.filter(|old| !current.contains(old)).take(MAX_RETIRED).cloned().collect();
        let needles = Arc::new(Needles::new(current.into_iter().chain(&retired).map(Secret::expose))?);
        Ok(Self { keys, retired, needles })
    }

    fn spellings(keys: &BTreeMap<Name, Result<Key, Unavailable>>) -> impl Iterator<Item = &Secret> {
        keys.values().flatten().flat_map(|key| &key.spellings)
    }

    pub fn holds_the_same(&self, other: &Self) -> bool {
        let values = |keyring: &'_ Self| -> Vec<_> {
            keyring.keys.values().map(|key| key.as_ref().ok().map(|key| key.spellings.clone())).collect()
        };
        values(self) == values(other)
    }

    pub fn unavailable(&self) -> impl Iterator<Item = (&Name, &Unavailable)> {
        self.keys.iter().filter_map(|(name, key)| Some((name, key.as_ref().err()?)))
    }

    /// `None` for a service without a credential.
    pub fn key_for(&self, permit: &Permit) -> Result<Option<&Key>, Refusal> {
        let find = |credential: &Arc<Credential>| {
            self.keys
                .get(&credential.name)?
                .as_ref()
                .ok()
                .filter(|key| Arc::ptr_eq(&key.credential, credential))
        };
        permit
            .service()
            .credential
            .as_ref()
            .map(|it| find(it).ok_or(Refusal::CredentialUnavailable))
            .transpose()
    }

    pub fn needles(&self) -> &Arc<Needles> {
        &self.needles
    }
}

impl Key {
    fn new(credential: Arc<Credential>, secret: Secret) -> Result<Self, BadSecret> {
        let mut spellings = vec![secret.clone()];
        let form = match &credential.injection {
            Injection::Bearer => Form::Header(AUTHORIZATION, secret.in_header(Some("Bearer"))?),
            Injection::Header { name, scheme } => {
                Form::Header(name.clone(), secret.in_header(scheme.as_deref())?)
            }
            Injection::Basic { user } => {
                let token = secret.basic_token(user);
                redact::check_maskable(token.expose())?;
                spellings.push(token.clone());
                Form::Header(AUTHORIZATION, token.in_header(Some("Basic"))?)
            }
            Injection::Query { name } => {
                let [key, value] =
                    [name.as_bytes(), secret.expose()].map(|it| percent_encode(it, ESCAPED_IN_QUERY));
                Form::Query { name: name.clone(), pair: Zeroizing::new(format!("{key}={value}")) }
            }
        };
        Ok(Self { credential, spellings, form })
    }

    /// For a declared tool's template, where the credential's owner allows that.
    pub fn for_template(&self, permit: &Recorded) -> Option<&str> {
        let own = permit.service().credential.as_ref().is_some_and(|its| Arc::ptr_eq(its, &self.credential));
        str::from_utf8(self.spellings.first().filter(|_| own && self.credential.in_tools)?.expose()).ok()
    }

    /// Puts the secret in place of whatever the run had there.
    pub fn inject(&self, permit: &Recorded, request: &mut Parts) -> Result<(), Refusal> {
        if !permit.service().credential.as_ref().is_some_and(|its| Arc::ptr_eq(its, &self.credential)) {
            return Err(Refusal::CredentialUnavailable);
        }
        match &self.form {
            Form::Header(name, value) => {
                let is_rival = |other: &&HeaderName| same_header(other.as_str(), name.as_str());
                while let Some(rival) = request.headers.keys().find(is_rival).cloned() {
                    request.headers.remove(rival);
                }
                request.headers.insert(name, value.clone());
            }
            Form::Query { name, pair } => {
                let pairs = request.uri.query().unwrap_or_default().split('&');
                let kept =
                    pairs.filter(|it| !it.is_empty() && !it.split(';').any(|part| query_name_is(part, name)));
                let query = Zeroizing::new(kept.chain([pair.as_str()]).collect::<Vec<_>>().join("&"));
                let target = bytes::Bytes::from_owner(Zeroizing::new(
                    [request.uri.path(), "?", &query].concat().into_bytes(),
                ));
                request.uri = Uri::from_maybe_shared(target).map_err(|_| Refusal::Malformed)?;
            }
        }
        Ok(())
    }
}
