//! What a person and an agent can do while a run lasts, and what they are told when it ends.

mod quiet;
