//! Starting a sandbox for an ordinary user.
//!
//! The daemon authenticates the caller, and hands the connection to a *keeper*: a root process that
//! is the parent of that one sandbox, and cleans up after it. The keeper outlives a restart of the
//! daemon, and ends when the caller goes away.
//!
//! The caller must gain nothing. The kernel says who the caller is, `caller.rs` gives the keeper
//! the caller's circumstances, and init resolves every path with the caller's rights.

mod caller;
mod client;
mod messages;
mod process;

pub(super) use client::KeeperClient;
pub use process::{KEEPER_COMMAND, keep, refuse_caller, spawn_keeper};
