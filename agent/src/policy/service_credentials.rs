//! Finding the credentials that a service names, and checking that it may use them.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    credential::{Credential, Injection},
    hosts::HostPattern,
    neighbour,
    spec::ServiceSpec,
};
use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    text::{mask_token, quoted},
};

const MAX_CREDENTIALS: usize = 4;

/// Each of a policy's credentials by its name, or `None` for one that has mistakes.
pub(super) type Credentials = BTreeMap<String, Option<Arc<Credential>>>;

/// The credentials of the service at `field`. There are none if any has mistakes.
pub(super) fn for_new_policy(
    service: &ServiceSpec,
    defined: &Credentials,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) -> Vec<Arc<Credential>> {
    let field = field.key("credential");
    for name in service.credential.iter() {
        if !defined.contains_key(name) {
            let problem = format!("no credential is named {}", quoted(mask_token(name)));
            diagnostics.add(&field, problem, "define it under `credentials`");
        }
    }
    // A credential's own mistakes have been reported at its own place.
    let Some(credentials) = look_up(service, defined) else {
        return Vec::new();
    };
    diagnostics.check(&field, check_use(service, &credentials));
    credentials
}

/// As [`for_new_policy`], for a policy that is in use. If a shared credential is gone, or no longer
/// suits the service, all are withdrawn.
pub(super) fn for_live_policy(
    service: &ServiceSpec,
    defined: &Credentials,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) -> Vec<Arc<Credential>> {
    if let Some(credentials) = look_up(service, defined)
        && check_use(service, &credentials).is_ok()
        && suit_as_neighbours(service, &credentials)
    {
        return credentials;
    }
    let withdraw = |name: &String| diagnostics.check(field, Credential::withdrawn(name));
    let withdrawn = service.credential.iter().filter_map(withdraw);
    withdrawn.map(Arc::new).collect()
}

fn look_up(service: &ServiceSpec, defined: &Credentials) -> Option<Vec<Arc<Credential>>> {
    let names = service.credential.iter();
    names.map(|name| defined.get(name)?.clone()).collect()
}

fn host_of(service: &ServiceSpec) -> Option<HostPattern> {
    HostPattern::parse(service.host.as_deref()?).ok()
}

fn suit_as_neighbours(service: &ServiceSpec, credentials: &[Arc<Credential>]) -> bool {
    let leads_to_neighbour = credentials.iter().any(|it| it.route.is_neighbour);
    !leads_to_neighbour || host_of(service).is_some_and(|host| neighbour::check_host(&host).is_ok())
}

fn check_use(service: &ServiceSpec, credentials: &[Arc<Credential>]) -> Result<(), ValueError> {
    if credentials.len() > MAX_CREDENTIALS {
        return Err(ValueError::new(
            format!("a service may have {MAX_CREDENTIALS} credentials at most"),
            "name fewer",
        ));
    }
    for (index, credential) in credentials.iter().enumerate() {
        // A host with a mistake is reported at its own key.
        if let Some(host) = host_of(service) {
            check_destination(credential, &host, service.port_or_default())?;
        }
        for earlier in &credentials[..index] {
            earlier.check_beside(credential)?;
        }
    }
    check_model_call(service, credentials)?;
    check_protocol(service, credentials)
}

fn check_destination(
    credential: &Credential,
    host: &HostPattern,
    port: u16,
) -> Result<(), ValueError> {
    let name = &credential.name;
    let is_postgres = matches!(credential.injection, Injection::Postgres(_));
    if !credential.allows_host(host, port) {
        let remedy = if is_postgres && port == 443 {
            "add `postgres: true` to the service".to_owned()
        } else {
            format!("its owner can add `{host}:{port}` to its `hosts`")
        };
        let problem = format!("the credential `{name}` may not go to {host}:{port}");
        return Err(ValueError::new(problem, remedy));
    }
    if port == 80 && !credential.cleartext {
        return Err(ValueError::new(
            format!("port 80 would carry the secret of `{name}` in cleartext"),
            "use port 443, or set `cleartext: true` on the credential",
        ));
    }
    Ok(())
}

/// The node's and the cluster's budgets rest on what model rules have read of a call.
fn check_model_call(
    service: &ServiceSpec,
    credentials: &[Arc<Credential>],
) -> Result<(), ValueError> {
    let edits_call = |credential: &Arc<Credential>| {
        matches!(
            credential.injection,
            Injection::Path(_) | Injection::Body { .. } | Injection::FirstMessage { .. }
        )
    };
    if service.protocols.model.is_some() && credentials.iter().any(edits_call) {
        return Err(ValueError::new(
            "this credential would change a model call after its rules have judged it",
            "send the secret in a header or the query",
        ));
    }
    Ok(())
}

/// A database's password never goes into an HTTP request, nor an API's key into a login.
fn check_protocol(
    service: &ServiceSpec,
    credentials: &[Arc<Credential>],
) -> Result<(), ValueError> {
    let mut injections = credentials.iter().map(|credential| &credential.injection);
    let has_login = injections.any(|injection| matches!(injection, Injection::Postgres(_)));
    match (service.postgres, has_login) {
        (true, false) => Err(ValueError::new(
            "a `postgres` service needs a credential to log in with",
            "name one that has `inject: {postgres: {user: ROLE, database: NAME}}`",
        )),
        (false, true) => Err(ValueError::new(
            "this credential is for a database",
            "add `postgres: true` to the service",
        )),
        (true, true) if credentials.iter().any(|it| it.depends_on_path()) => Err(ValueError::new(
            "a credential has `paths` or `except`, and a database session has no path",
            "use one without",
        )),
        _ => Ok(()),
    }
}
