//! The messages between a caller and its keeper, in the format of `control.rs`.
//!
//! 1. The keeper answers the connection with its [`VERSION`]. The daemon may refuse in its place.
//! 2. The caller sends the descriptors of the three standard streams, and then a blueprint.
//! 3. The keeper answers with init's process id. It then sends the socket to init, and the
//!    descriptor of the terminal if there is one.
//! 4. Each later message of the caller is an [`Order`], which the keeper answers.

use serde::{Deserialize, Serialize};

/// The version of these messages and of init's. The caller may be newer than the daemon.
pub const VERSION: u32 = 1;

/// What only init's parent can do.
#[derive(Serialize, Deserialize)]
pub enum Order {
    SetFrozen(bool),
    Kill,
}
