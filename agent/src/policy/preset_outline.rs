//! The part of a policy on which hints depend. A log's first record holds it, so that a summary can
//! give the same hints long after the run, and never one that would undo a preset.

use super::spec::{PolicySpec, ServiceSpec};

/// The outline shares a line of the log with the run's parameters and labels.
const MAX_OUTLINE_BYTES: usize = 64 << 10;

/// A policy with only the presets of `spec`, and no credential. `None` if it is too large.
pub fn preset_outline(spec: &PolicySpec) -> Option<PolicySpec> {
    let mut outline = PolicySpec {
        version: spec.version,
        parameters: spec.parameters.clone(),
        ..PolicySpec::default()
    };
    for (name, service) in &spec.services {
        if service.preset.is_none() {
            continue;
        }
        let only_preset = ServiceSpec {
            host: service.host.clone(),
            port: service.port,
            preset: service.preset.clone(),
            deny: service.deny.clone(),
            ..ServiceSpec::default()
        };
        outline.services.insert(name.clone(), only_preset);
    }
    let json = serde_json::to_vec(&outline).ok()?;
    (json.len() <= MAX_OUTLINE_BYTES).then_some(outline)
}
