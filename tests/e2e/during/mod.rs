//! What a person and an agent can do while a run lasts, and what they are told when it ends.

mod allow;
mod learn;
mod own_logs;
mod publish;
mod quiet;
mod refusals;
mod summary;
mod users;
