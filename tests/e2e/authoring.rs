//! Writing and changing policies.

mod editing;
mod learning;
mod replaying;
