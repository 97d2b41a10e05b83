//! The names by which Postern finds things in a cluster.

/// The name of the chart's Service, Secret and webhook configurations.
pub const ADMISSION: &str = "postern-admission";
/// The API group of the custom resources.
pub const GROUP: &str = "postern.dev";
/// On a namespace, with the value `true`: its pods are locked.
pub const GOVERNED_LABEL: &str = "postern.dev/governed";
/// On a pod: the name of its `EgressPolicy`. On an engine's container: that of its policy's file.
pub const POLICY_LABEL: &str = "postern.dev/policy";
/// The start of each annotation of a pod or a container that gives a parameter of its policy.
pub const PARAMETER_PREFIX: &str = "parameters.postern.dev/";
/// The init container that waits until its pod is locked.
pub const GATE_CONTAINER: &str = "postern-gate";
/// In the gate of a gVisor pod: the key with which the daemon signs its answer.
pub const GATE_KEY_VARIABLE: &str = "POSTERN_GATE_KEY";
/// The volume into which the gate writes the trust files.
pub const TRUST_VOLUME: &str = "postern-trust";
