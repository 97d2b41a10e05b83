//! What a run may do now, and with which secrets.

use std::{borrow::Cow, sync::Arc, time::Instant};

use futures_util::future::BoxFuture;

use super::http::Io;
use crate::{
    address::Authority,
    audit::AuditLog,
    credentials::{Keyring, TokenClient},
    error::ErrorCode,
    limits::Limits,
    links::LinkTable,
    policy::{BoundPolicy, INTERNAL_HOST, Permit, Service, Transport},
    rules::RequestLine,
    upstream::Dialler,
};

/// A run's policy, with the secrets and the node's settings that belong to it. They are replaced
/// together, so that no request is judged by one policy and sent with another's secret.
pub struct PolicySnapshot {
    pub policy: Arc<BoundPolicy>,
    pub keyring: Keyring,
    pub dialler: Arc<Dialler>,
    /// The run's one table, which is emptied when the policy's terms change.
    pub links: Arc<LinkTable>,
    /// Only `postern learn` sets this. No policy document can.
    pub learning: Option<Arc<dyn LearnFallback>>,
}

/// The source of a policy for each host and port that a learning run's own policy does not name.
pub trait LearnFallback: Send + Sync {
    /// `transport` is how the client speaks, where that is known.
    fn policy_for(
        &self,
        authority: &Authority,
        transport: Option<Transport>,
    ) -> Result<Arc<BoundPolicy>, ErrorCode>;

    /// Reads enough of a new connection to tell how the client speaks, and gives the stream back
    /// whole.
    fn observe<'a>(
        &'a self,
        authority: &'a Authority,
        stream: Box<dyn Io>,
    ) -> BoxFuture<'a, Box<dyn Io>>;
}

impl PolicySnapshot {
    pub(super) fn limits(&self) -> &Limits {
        &self.policy.compiled.limits
    }

    /// The fallback, if this run is learning and its own policy has no service at `authority`.
    pub(super) fn fallback_for(&self, authority: &Authority) -> Option<&dyn LearnFallback> {
        let learning = self.learning.as_deref()?;
        let is_named =
            self.policy.has_service_at(authority) || authority.host.text() == INTERNAL_HOST;
        if is_named { None } else { Some(learning) }
    }

    /// The policy that judges `authority`. It is the run's own, unless the run is learning.
    pub(super) fn policy_for(
        &self,
        authority: &Authority,
        transport: Option<Transport>,
    ) -> Result<Cow<'_, Arc<BoundPolicy>>, ErrorCode> {
        match self.fallback_for(authority) {
            Some(fallback) => fallback.policy_for(authority, transport).map(Cow::Owned),
            None => Ok(Cow::Borrowed(&self.policy)),
        }
    }

    /// The same, for an HTTP request.
    pub(super) fn policy_for_request(
        &self,
        line: &RequestLine,
    ) -> Result<Cow<'_, Arc<BoundPolicy>>, ErrorCode> {
        let transport = if line.tls {
            Transport::Https
        } else {
            Transport::Http
        };
        self.policy_for(&line.authority, Some(transport))
    }

    /// The service under which a stream goes on that `earlier` gave `permit` for, if it may.
    pub(super) fn service_for_stream(
        &self,
        permit: &Permit,
        earlier: &Self,
    ) -> Option<Arc<Service>> {
        // A link or a look-up cannot be judged again, so it lasts only while the terms do.
        if permit.rests_on_origin() {
            let service = permit.service();
            let has_same_terms = self.policy.has_same_terms_for(service, &earlier.policy);
            let mut credentials = service.credentials.iter();
            let has_secrets = credentials.all(|credential| self.keyring.has(&credential.name));
            return (has_same_terms && has_secrets).then(|| service.clone());
        }
        let policy = self.policy_for(permit.authority(), None).ok()?;
        if policy.outdates_listener(permit, &earlier.policy) {
            return None;
        }
        let renewed = policy.renew(permit)?;
        self.keyring.check_available(&renewed).ok()?;
        Some(renewed.service().clone())
    }

    /// How a connection to `authority` is served.
    pub(super) fn transport(&self, authority: &Authority) -> Result<Transport, ErrorCode> {
        let listed = self.policy_for(authority, None)?.transport(authority);
        listed.or_else(
            |code| match self.links.uses_tls(authority, Instant::now()) {
                Some(true) => Ok(Transport::Https),
                Some(false) => Ok(Transport::Http),
                None => Err(code),
            },
        )
    }

    /// The client for the calls that the run's credentials need, to token endpoints and to Vault.
    pub fn token_client(&self, audit: &Arc<AuditLog>) -> Arc<TokenClient> {
        Arc::new(TokenClient {
            dialler: self.dialler.clone(),
            audit: audit.clone(),
            policy: self.policy.clone(),
        })
    }

    pub(super) fn mask_secrets<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        match self.keyring.needles().mask(text.as_bytes()) {
            Some((masked, _)) => String::from_utf8_lossy(&masked).into_owned().into(),
            None => text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::tests::{bind, verdict};

    /// A fallback that gives one policy for every host.
    struct Fixed(Arc<BoundPolicy>);

    impl LearnFallback for Fixed {
        fn policy_for(
            &self,
            _: &Authority,
            _: Option<Transport>,
        ) -> Result<Arc<BoundPolicy>, ErrorCode> {
            Ok(self.0.clone())
        }

        fn observe<'a>(
            &'a self,
            _: &'a Authority,
            stream: Box<dyn Io>,
        ) -> BoxFuture<'a, Box<dyn Io>> {
            Box::pin(std::future::ready(stream))
        }
    }

    #[tokio::test]
    async fn only_what_no_service_names_is_left_to_a_learning_scope() {
        let own = bind("services: {api: {host: a.test, allow: [POST /x]}}", &[]).unwrap();
        let other = bind("services: {all: {host: '*.test', allow: [GET /]}}", &[]).unwrap();
        let store = crate::credentials::SecretStore::in_state_dir(
            "/nonexistent".as_ref(),
            "/nonexistent".into(),
        );
        let workspace = crate::text::Name::default_workspace();
        let settings = crate::upstream::DiallerSettings {
            addresses: Default::default(),
            dns_servers: vec![([127, 0, 0, 1], 53).into()],
            dns_deadline: std::time::Duration::from_secs(1),
            extra_roots: Vec::new(),
            proxy: None,
        };
        let snapshot = PolicySnapshot {
            policy: Arc::new(own),
            keyring: Keyring::load(&[], &store, &workspace, &Default::default(), None).unwrap(),
            dialler: Arc::new(Dialler::new(settings, tokio::runtime::Handle::current()).unwrap()),
            links: Arc::new(LinkTable::new(Default::default())),
            learning: Some(Arc::new(Fixed(Arc::new(other)))),
        };
        let judge = |host| {
            let authority = Authority::parse(host, 443).unwrap();
            let policy = snapshot.policy_for(&authority, None).unwrap();
            verdict(&policy, &format!("GET {host}/"))
        };
        assert_eq!(
            ["new.test", "a.test"].map(judge),
            ["all", "request_not_allowed"]
        );
    }
}
