//! `postern daemon`: one process for every run on a node.
//!
//! Start with `lifecycle.rs`, which shows the daemon from start to stop. `state.rs` lists what its
//! parts share, and `api/routes.rs` lists what operators can ask of it.

pub mod api;
mod approval_webhook;

mod audit_sinks;
mod exports;
mod health;
mod lifecycle;
mod maintenance;
mod metrics;
mod monitoring;
mod operator_log;
mod policy_metrics;
mod reload;
mod retention;
mod sockets;
mod source;
mod state;
mod tcp_server;

pub use lifecycle::serve;
pub use reload::ReloadOutcome;
pub use source::{PodState, RunSource};
