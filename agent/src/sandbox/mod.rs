//! The container in which `postern run` puts a command: a cgroup, namespaces, and no privilege.
//!
//! The sandbox's first process is this same program, running [`init`]. It takes on the user's ids,
//! sets up the command's mounts, gives up its last capabilities, and waits to be told that the lock
//! is on. [`Sandbox`] is the handle to that process, and `control.rs` has the messages between the
//! two. Root starts init itself, and an ordinary user has a `keeper` do so.

mod cgroup_guard;
mod confine;
mod control;
mod handle;
mod init;
mod init_process;
mod keeper;
mod keyboard;
mod mount_calls;
mod mount_plan;
mod mounts;
mod paths;
mod probe;
mod supervise;
mod terminal;
mod user;

pub use cgroup_guard::{CgroupGuard, sandbox_owner};
pub use control::{Blueprint, Job};
pub use handle::{CommandEvent, CommandEvents, Sandbox};
pub use init::init;
pub use init_process::INIT_COMMAND;
pub use keeper::{KEEPER_COMMAND, keep, refuse_caller, spawn_keeper};
pub use mount_plan::{MountPlan, Share, Substitute};
pub use paths::POSTERN_FOLDER;
pub use probe::{PROBE_HOST, ProbeResult};
pub use terminal::{Screen, Terminal};
pub use user::User;
