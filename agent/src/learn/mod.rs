//! Learning a policy from a run, and replaying a run's audit log against a policy.

mod audit_log;
mod credential_advice;
mod discovered_hosts;
mod explain;
mod host_activity;
mod learner;
mod observations;
mod output_file;
mod paths;
mod policy_text;
mod registries;
mod registry_services;
mod replay;
mod starting_policy;
mod transport;

pub use credential_advice::CredentialAdvice;
pub use explain::explain;
pub use learner::{LearnedPolicy, Learner};
pub use output_file::OutputFile;
pub use replay::{ReplayReport, replay_policy_file};
pub use starting_policy::StartingPolicy;
