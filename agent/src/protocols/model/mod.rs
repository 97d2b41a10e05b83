//! The APIs of language models: which models a run may call, and what it may have their provider do.
//!
//! `formats/` lists what each API's requests may hold. `walk.rs` reads a body against that list, and
//! notes in a [`ModelRequest`] all that `rules.rs` has to judge. `usage.rs` reads what the call used.

mod api;
mod contents;
mod errors;
mod lists;
mod project;
mod protocol;
mod request;
mod response;
mod rules;
mod shapes;
mod spec;
#[cfg(test)]
mod tests;
mod usage;
mod walk;

pub use api::{Api, Operation};
pub use contents::PROVIDER_TOOLS;
pub use project::check_project;
pub use protocol::Model;
pub use request::ModelRequest;
pub use spec::{ModelSpec, ProviderToolSpec};
pub use usage::new_usage_reader;
