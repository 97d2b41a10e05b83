//! The table of the control API's routes, each with its permission and its handler.
//!
//! A route whose permission is `None` is open to every operator.

use http::Method;

use super::{
    approvals,
    call::Call,
    credentials, logs,
    problem::Problem,
    refusals,
    route::Route,
    router::{Api, ApiBuilder},
    runs, secrets,
    types::Nothing,
};
use crate::config::{
    Operator,
    Permission::{
        CreateRuns, DecideApprovals, ReadAudit, ReadCredentials, ReadRuns, UpdateRuns,
        WriteCredentials,
    },
};

pub fn build() -> Api {
    let mut api = ApiBuilder::default();
    api.add(
        Method::GET,
        "/v1/operator",
        Route::read("show operator", None),
        show_operator,
    );
    add_run_routes(&mut api);
    add_live_run_routes(&mut api);
    add_container_routes(&mut api);
    add_log_routes(&mut api);
    add_approval_routes(&mut api);
    add_secret_routes(&mut api);
    add_credential_routes(&mut api);
    api.finish()
}

/// The API's OpenAPI document.
pub fn openapi() -> serde_json::Value {
    build().openapi
}

fn show_operator(call: &Call, _: Nothing) -> Result<Operator, Problem> {
    Ok(call.operator.clone())
}

fn add_run_routes(api: &mut ApiBuilder) {
    api.add(
        Method::POST,
        "/v1/runs",
        Route::change("create run", Some(CreateRuns)),
        runs::create,
    );
    api.add(
        Method::GET,
        "/v1/runs",
        Route::read("list runs", Some(ReadRuns)),
        runs::list,
    );
    api.add(
        Method::GET,
        "/v1/runs/{name}",
        Route::read("inspect run", Some(ReadRuns)),
        runs::inspect,
    );
    // Any operator may narrow a policy. The handler checks the permission for any other change.
    api.add(
        Method::PUT,
        "/v1/runs/{name}/policy",
        Route::change_run("replace policy", None),
        runs::replace_policy,
    );
    api.add(
        Method::PUT,
        "/v1/runs/{name}/secrets",
        Route::change_run("renew secrets", Some(CreateRuns)),
        runs::renew_secrets,
    );
    api.add(
        Method::POST,
        "/v1/runs/{name}/revoke",
        Route::switch_off("revoke run", None),
        runs::revoke,
    );
    api.add(
        Method::POST,
        "/v1/runs/{name}/finish",
        Route::switch_off("finish run", Some(CreateRuns)),
        runs::finish,
    );
    api.add(
        Method::GET,
        "/v1/runs/{name}/trust",
        Route::read("get trust", Some(CreateRuns)),
        runs::trust,
    );
    api.add(
        Method::GET,
        "/v1/runs/{name}/audit",
        Route::read("read audit", Some(ReadAudit)),
        runs::read_audit,
    );
    api.add(
        Method::POST,
        "/v1/runs/{name}/explain",
        Route::read("explain request", Some(ReadRuns)),
        runs::explain,
    );
}

fn add_container_routes(api: &mut ApiBuilder) {
    api.add(
        Method::POST,
        "/v1/containers",
        Route::change("create container run", Some(CreateRuns)),
        runs::create_for_container,
    );
    api.add(
        Method::POST,
        "/v1/runs/{name}/start",
        Route::change_run("start container", Some(CreateRuns)),
        runs::start_container,
    );
}

fn add_live_run_routes(api: &mut ApiBuilder) {
    api.add(
        Method::GET,
        "/v1/refusals",
        Route::read("list refusals", Some(ReadAudit)),
        refusals::list,
    );
    api.add(
        Method::POST,
        "/v1/runs/{name}/allow",
        Route::change_run("allow refusal", Some(UpdateRuns)),
        refusals::allow,
    );
    api.add(
        Method::POST,
        "/v1/runs/{name}/publish",
        Route::change_run("publish port", Some(CreateRuns)),
        runs::publish,
    );
}

fn add_log_routes(api: &mut ApiBuilder) {
    api.add(
        Method::GET,
        "/v1/logs",
        Route::read("list logs", Some(ReadAudit)),
        logs::list,
    );
    api.add(
        Method::GET,
        "/v1/logs/{name}",
        Route::read("read log", Some(ReadAudit)),
        logs::read,
    );
}

fn add_approval_routes(api: &mut ApiBuilder) {
    api.add(
        Method::GET,
        "/v1/approvals",
        Route::read("list approvals", Some(DecideApprovals)),
        approvals::list,
    );
    api.add(
        Method::POST,
        "/v1/approvals/{name}/approve",
        Route::change_run("approve call", Some(DecideApprovals)),
        approvals::approve,
    );
    api.add(
        Method::POST,
        "/v1/approvals/{name}/deny",
        Route::switch_off("deny call", Some(DecideApprovals)),
        approvals::deny,
    );
}

fn add_secret_routes(api: &mut ApiBuilder) {
    api.add(
        Method::GET,
        "/v1/secrets",
        Route::read("list secrets", Some(ReadCredentials)),
        secrets::list,
    );
    api.add(
        Method::PUT,
        "/v1/secrets/{name}",
        Route::change("set secret", Some(WriteCredentials)),
        secrets::set,
    );
    api.add(
        Method::DELETE,
        "/v1/secrets/{name}",
        Route::change("remove secret", Some(WriteCredentials)),
        secrets::remove,
    );
    api.add(
        Method::POST,
        "/v1/master-key/rotate",
        Route::change("rotate master key", Some(WriteCredentials)),
        secrets::rotate_master_key,
    );
}

fn add_credential_routes(api: &mut ApiBuilder) {
    api.add(
        Method::GET,
        "/v1/credentials",
        Route::read("list credentials", Some(ReadCredentials)),
        credentials::list,
    );
    api.add(
        Method::PUT,
        "/v1/credentials/{name}",
        Route::change("set credential", Some(WriteCredentials)),
        credentials::set,
    );
    api.add(
        Method::DELETE,
        "/v1/credentials/{name}",
        Route::change("remove credential", Some(WriteCredentials)),
        credentials::remove,
    );
    api.add(
        Method::POST,
        "/v1/credentials/{name}/disable",
        Route::switch_off("disable credential", None),
        credentials::disable,
    );
}
