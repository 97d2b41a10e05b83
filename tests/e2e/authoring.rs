//! Writing and changing policies.
