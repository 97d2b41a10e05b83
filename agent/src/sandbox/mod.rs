//! The container in which `postern run` puts a command: a cgroup, namespaces, and no privilege.
//!
//! The sandbox's first process is this same program, running [`init`]. It sets up the command's
//! mounts, gives up root, and waits to be told that the lock is on. [`Sandbox`] is the parent's
//! handle to that process, and `control.rs` has the messages between the two.

mod cgroup_guard;
mod confine;
mod control;
mod init;
mod mount_calls;
mod mounts;
mod parent;
mod paths;
mod probe;
mod supervise;
mod terminal;
mod user;

pub use cgroup_guard::CgroupGuard;
pub use control::Job;
pub use init::init;
pub use mounts::{MountPlan, Share, Substitute};
pub use parent::{INIT_COMMAND, Sandbox};
pub use paths::POSTERN_FOLDER;
pub use probe::{PROBE_HOST, ProbeResult};
pub use terminal::Terminal;
pub use user::User;
