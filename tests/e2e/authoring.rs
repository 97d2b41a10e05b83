//! Writing and changing policies.

mod editing;
