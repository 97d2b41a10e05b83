//! The runtime's `start`, which lets a container that is locked run its first instruction.

use anyhow::Result;

use super::{command_line::CommandLine, runtime::Runtime};
use crate::runs;

/// Under these runtimes the lock covers every interface, so a start need not wait for a check.
const RUNTIMES_ON_THE_NODES_STACK: [&str; 2] = ["crun", "runc"];

pub fn start(line: &CommandLine, runtime: &Runtime) -> Result<u8> {
    let is_runtime = |name: &&str| runtime.program.ends_with(name);
    if !RUNTIMES_ON_THE_NODES_STACK.iter().any(is_runtime) {
        runs::check_sandbox_network(runtime.state_of(line.container_id()?)?.pid)?;
    }
    Err(runtime.hand_over())
}
