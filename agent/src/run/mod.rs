//! A run's life: enrol, restore, change, end.

pub mod canary;
mod catalog;
mod doors;
mod draft;
mod enrol;
mod errand;
mod explain;
mod life;
mod node;
mod state;
mod tend;
pub mod trust;
mod upkeep;
mod vet;

pub use catalog::{Catalog, SharedCredential};
pub use draft::{Draft, UnreadablePolicy, inline_files, read_document};
pub use enrol::{Enrolment, Home};
pub use errand::Errand;
pub use explain::explain;
pub use life::{Run, Standing};
pub use node::{Keeping, Node};
pub use state::{Ending, Pod, RunState, StateDir};
pub use vet::{HARMLESS, Unfit, Workload};
