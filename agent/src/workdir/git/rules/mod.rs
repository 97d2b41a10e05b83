//! The allow-lists: what a run may leave in a git folder, because git cannot be made to execute it.

pub mod files;
pub mod hooks;
pub mod settings;
#[cfg(test)]
mod tests;
