//! The control API: HTTP and JSON on a Unix socket.

mod caller;
mod credentials;
mod problem;
mod router;
mod runs;
mod types;

use std::sync::Arc;

use anyhow::Result;
use http::Method;
pub use problem::{Problem, ProblemCode};
use router::{Effect, Routes};
use tokio::net::UnixListener;
pub use types::*;

use super::Daemon;
use crate::config::Permission::*;

fn routes() -> Routes {
    use Effect::{Change, Read, SwitchOff};
    let (get, put, post, delete) = (&Method::GET, &Method::PUT, &Method::POST, &Method::DELETE);
    let mut routes = Routes::default();
    routes
        .add(get, "/v1/operator", "show operator", Read, None, |call, Nothing {}| Ok(call.operator.clone()));
    routes.add(post, "/v1/runs", "create run", Change, Some(CreateRuns), runs::create);
    routes.add(get, "/v1/runs", "list runs", Read, Some(ReadRuns), runs::list);
    routes.add(get, "/v1/runs/{name}", "inspect run", Read, Some(ReadRuns), runs::inspect);
    routes.add(put, "/v1/runs/{name}/policy", "replace policy", Change, None, runs::replace_policy);
    routes.add(post, "/v1/runs/{name}/revoke", "revoke run", SwitchOff, None, runs::revoke);
    routes.add(get, "/v1/runs/{name}/trust", "get trust", Read, Some(CreateRuns), runs::trust);
    routes.add(get, "/v1/runs/{name}/audit", "read audit", Read, Some(ReadAudit), runs::audit);
    routes.add(get, "/v1/secrets", "list secrets", Read, Some(ReadCredentials), credentials::list_secrets);
    routes.add(
        put,
        "/v1/secrets/{name}",
        "set secret",
        Change,
        Some(WriteCredentials),
        credentials::set_secret,
    );
    routes.add(
        delete,
        "/v1/secrets/{name}",
        "remove secret",
        Change,
        Some(WriteCredentials),
        credentials::remove_secret,
    );
    routes.add(
        post,
        "/v1/master-key/rotate",
        "rotate master key",
        Change,
        Some(WriteCredentials),
        credentials::rotate,
    );
    routes.add(get, "/v1/credentials", "list credentials", Read, Some(ReadCredentials), credentials::list);
    routes.add(
        put,
        "/v1/credentials/{name}",
        "set credential",
        Change,
        Some(WriteCredentials),
        credentials::set,
    );
    routes.add(
        delete,
        "/v1/credentials/{name}",
        "remove credential",
        Change,
        Some(WriteCredentials),
        credentials::remove,
    );
    routes.add(
        post,
        "/v1/credentials/{name}/disable",
        "disable credential",
        SwitchOff,
        None,
        credentials::disable,
    );
    routes
}

pub fn openapi() -> serde_json::Value {
    routes().finish().1
}

pub(super) fn serve(
    daemon: Arc<Daemon>,
    listener: UnixListener,
) -> Result<impl Future<Output = std::io::Result<()>>> {
    let service =
        routes().finish().0.with_state(daemon).into_make_service_with_connect_info::<caller::Peer>();
    Ok(axum::serve(listener, service).into_future())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_document_is_the_generated_one() {
        let published: serde_json::Value =
            serde_json::from_str(include_str!("../../../../docs/openapi.json")).unwrap();
        assert!(published == super::openapi(), "run `postern daemon --openapi > docs/openapi.json`");
    }
}
