//! Real container engines, each started for one world.

mod docker;
mod node;
mod podman;

pub use docker::Docker;
pub use podman::Podman;

/// The image that every engine starts with. It has `sh`, `bash`, `curl`, `python3`, `ip` and the
/// common file tools.
pub const IMAGE: &str = "localhost/tools";
