//! Connects routes to HTTP.
//!
//! A route is added once. That gives it its authentication, its operation for assistants, and its
//! place in the OpenAPI document.

use std::{mem, sync::Arc};

use axum::{
    Json, Router,
    extract::{ConnectInfo, Path, Request, State},
    response::{IntoResponse, Response},
    routing::{self, MethodFilter},
};
use http::Method;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    auth::{self, Peer},
    call::{Call, record_unauthenticated},
    input,
    openapi::OpenApiBuilder,
    problem::{Problem, ProblemCode},
    route::{Handler, Operation, Operations, Route},
};
use crate::daemon::state::Daemon;

/// The control API, in the three forms in which it is used.
pub struct Api {
    pub router: Router<Arc<Daemon>>,
    pub operations: Operations,
    pub openapi: Value,
}

/// An [`Api`] to which routes are still being added.
#[derive(Default)]
pub struct ApiBuilder {
    router: Router<Arc<Daemon>>,
    operations: Operations,
    openapi: OpenApiBuilder,
}

impl ApiBuilder {
    pub fn add<In, Out>(
        &mut self,
        method: Method,
        path: &str,
        route: Route,
        handler: Handler<In, Out>,
    ) where
        In: DeserializeOwned + JsonSchema + 'static,
        Out: Serialize + JsonSchema + 'static,
    {
        self.openapi.add::<In, Out>(&method, path, route);
        self.operations
            .insert(route.action, Operation::new(route, handler));

        let filter = MethodFilter::try_from(method).unwrap_or(MethodFilter::GET);
        let endpoint = routing::on(filter, move |daemon, peer, target, request| {
            handle_request(route, handler, daemon, peer, target, request)
        });
        self.router = mem::take(&mut self.router).route(path, endpoint);
    }

    pub fn finish(self) -> Api {
        let openapi = self.openapi.finish();
        let served_openapi = Json(openapi.clone());
        let router = self
            .router
            .route(
                "/v1/openapi.json",
                routing::get(async move || served_openapi),
            )
            .fallback(async || ProblemCode::NotFound.with_message("there is no such route"));
        Api {
            router,
            operations: self.operations,
            openapi,
        }
    }
}

async fn handle_request<In, Out>(
    route: Route,
    handler: Handler<In, Out>,
    State(daemon): State<Arc<Daemon>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    target: Option<Path<String>>,
    request: Request,
) -> Response
where
    In: DeserializeOwned + 'static,
    Out: Serialize + 'static,
{
    let (head, body) = request.into_parts();
    // This comes before the body is read, so that a stranger cannot make the daemon hold one.
    let operator = match auth::authenticate(&peer, &head.headers, &daemon.node) {
        Ok(operator) => operator,
        Err(problem) => {
            return respond_blocking(move || {
                record_unauthenticated(&daemon, route.action, Some(&peer), &problem);
                problem.into_response()
            })
            .await;
        }
    };
    let body = axum::body::to_bytes(body, input::MAX_BODY_BYTES).await.ok();

    respond_blocking(move || {
        let call_by = |operator| Call {
            daemon: &daemon,
            operator,
            target: target.as_ref().map(|target| target.as_str()),
            protocol: None,
        };
        let acting = match auth::enter_workspace(operator.clone(), &head.headers, &daemon.node) {
            Ok(acting) => acting,
            Err(problem) => {
                call_by(&operator).record_refusal(route.action, &problem);
                return problem.into_response();
            }
        };
        let call = call_by(&acting);
        let result: Result<Out, Problem> = route.perform(&call, || {
            let input = input::from_request(&head, body.as_deref())?;
            handler(&call, input)
        });
        result.map(Json).into_response()
    })
    .await
}

/// Runs `respond` on a thread that may block, since handlers and the operator log wait on locks and
/// on the disk. It finishes even if the client goes away.
pub async fn respond_blocking(respond: impl FnOnce() -> Response + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(respond).await {
        Ok(response) => response,
        Err(_) => ProblemCode::Internal
            .with_message("the call failed")
            .into_response(),
    }
}
