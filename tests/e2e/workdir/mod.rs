//! The guarded working directory, with real git on both sides of the sandbox.

mod attacks;
mod changed_files;
mod formats;
mod kept;
mod layouts;
mod mishaps;
mod new_repositories;
mod project;
mod refused;
mod secrets;
mod set_aside;
mod two_runs;
