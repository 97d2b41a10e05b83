//! The git guard: nothing that a run writes to git's metadata makes git execute anything outside.
//!
//! 1. `discover` finds the repositories around the paths that the run can write to.
//! 2. `store` gives the run a private copy of each git folder. Read-only mounts over the real one
//!    would not do: git replaces its files by renaming, which fails on a mount inside the run, and
//!    removes the mount when it is done outside.
//! 3. `protect` covers what git reads from the work tree, such as a folder of hooks.
//! 4. `merge` keeps each copy and its original in step. `rules` says what may come out.
//! 5. `disarm` applies the same rules to the repositories that the run makes.
//! 6. `conclude` does the last of both when the run has ended. After a kill, `recover` has the next
//!    run do it.

mod conclude;
mod disarm;
mod discover;
pub mod format;
mod guard;
mod layout;
mod masks;
mod merge;
mod nested;
mod protect;
mod recover;
mod report;
mod rules;
mod scope;
mod sources;
mod state;
mod store;

pub use discover::Repositories;
pub use guard::{GitGuard, Setup, in_place};
pub use layout::{Checkout, id_length, nested_git_dirs};
pub use masks::{Masks, without_credentials};
pub use recover::recover;
