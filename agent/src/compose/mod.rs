//! Composing one run's policy from a profile, `--with` presets and policy files.
//!
//! A cloned repository must not be able to aim the user's keys. So a host comes only from the
//! user's environment, home or package manager, and never from the working directory.

mod choice;
mod composition;
mod forge;
mod git_remote;
mod npm;
mod part;
mod presets;
mod programs;
mod registry;
mod toolchains;

pub use choice::PresetChoice;
pub use composition::Composition;
pub use presets::Workstation;
