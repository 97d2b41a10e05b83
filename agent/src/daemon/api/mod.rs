//! The control API: HTTP and JSON on a Unix socket.
//!
//! `routes.rs` lists every route with its permission. A request is authenticated in `auth.rs`,
//! authorized and recorded in `route.rs`, and then reaches its handler.

mod approval_server;
mod approvals;
mod assistant;
mod auth;
mod call;
mod call_record;
mod credentials;
mod input;
mod logs;
mod openapi;
mod problem;
mod refusals;
mod route;
mod router;
mod routes;
mod runs;
mod sandboxes;
mod secrets;
mod server;
mod types;

pub use approval_server::{ApprovalServer, ApprovalServerAddress, OPERATOR_HEADER};
pub use auth::WORKSPACE_HEADER;
pub use logs::{LogPiece, Logs};
pub use problem::{Problem, ProblemCode};
pub use refusals::{AllowRefusal, AllowedRule, RefusalInfo, RunRefusals};
pub use routes::openapi;
pub use sandboxes::serve_sandboxes;
pub use server::serve;
pub use types::{
    Approval, AuditPage, CreateContainerRun, CreateRun, Decide, Finish, Nothing, RenewSecrets,
    ReplacePolicy, Revoke, Rotation, RunInfo, RunPhase, SetCredential, SetSecret, StartContainer,
    Trust,
};

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_document_is_the_generated_one() {
        let published: serde_json::Value =
            serde_json::from_str(include_str!("../../../../docs/openapi.json")).unwrap();
        assert!(
            published == super::openapi(),
            "run `postern daemon --openapi > docs/openapi.json`"
        );
    }
}
