//! Postern in a cluster: each pod of a governed namespace is a run.
//!
//! There are three programs here. The admission server adds a gate to each new pod, and refuses a
//! pod that the lock cannot hold. The agent, in each node's daemon, locks and serves the pods. The
//! gate is a pod's first init container, which waits until the pod is locked.
//!
//! Objects are read as plain JSON, so that a field newer than this program is seen and not dropped.

mod admission;
mod agent;
mod certificate;
mod cgroups;
mod crds;
mod events;
mod gate;
mod governed;
mod gvisor;
mod kinds;
mod mutate;
pub mod names;
mod pass;
mod pod;
mod reflector;
mod resources;
mod status;
#[cfg(test)]
mod tests;
mod validate;
mod webhooks;

pub use admission::serve_admission;
pub use agent::Agent;
pub use crds::definitions;
pub use gate::pass_gate;
pub use gvisor::GvisorClasses;
