//! Replays a past run's audit log against a policy as it is now.

mod evaluator;
mod finding;
mod policy_file;
mod recorded;
mod report;

pub use evaluator::ReplayEvaluator;
pub use policy_file::replay_policy_file;
pub use report::{ReplayReport, replay};
