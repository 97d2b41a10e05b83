//! The handlers under `/v1/runs`. Each sees only its caller's workspace.

mod container;
mod create;
mod lookup;
mod policy;
mod publish;
mod read;
mod update;

pub use container::{create_for_container, start_container};
pub use create::create;
pub use publish::publish;
pub use read::{explain, inspect, list, read_audit, trust};
pub use update::{finish, renew_secrets, replace_policy, revoke};
