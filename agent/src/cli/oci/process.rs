//! The description of a process in a container: of its first one, or of one that `exec` adds.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::enroll::trust::{Environment, JAVA_OPTIONS_VARIABLE};

/// Engines grant this capability by default, for `ping`, so it is taken away and not refused.
pub const DROPPED_CAPABILITY: &str = "CAP_NET_RAW";

/// The parts of a process's description that Postern judges.
#[derive(Deserialize)]
pub struct Process {
    /// The capabilities in each of the kernel's sets. Without this, the process gets those of the
    /// container or, if it is the first, those of the runtime, which the daemon then refuses.
    capabilities: Option<BTreeMap<String, Option<Vec<String>>>>,
}

impl Process {
    /// The names of the capabilities in all sets, with repeats.
    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        let sets = self.capabilities.iter().flat_map(BTreeMap::values);
        sets.flatten().flatten().map(String::as_str)
    }
}

/// Takes [`DROPPED_CAPABILITY`] away from `process`, and gives it the run's variables.
pub fn prepare(process: &mut Value, environment: &Environment) -> Result<()> {
    let process = process
        .as_object_mut()
        .context("the process is not described")?;
    if let Some(Value::Object(sets)) = process.get_mut("capabilities") {
        for set in sets.values_mut().filter_map(Value::as_array_mut) {
            set.retain(|capability| capability != DROPPED_CAPABILITY);
        }
    }
    let given = process.remove("env").unwrap_or_default();
    let given: Option<Vec<String>> = serde_json::from_value(given)?;
    let merged = merge_variables(given.unwrap_or_default(), environment);
    process.insert("env".into(), json!(merged));
    Ok(())
}

/// `variables` are written `NAME=VALUE`. Those of the run replace them.
fn merge_variables(mut variables: Vec<String>, environment: &Environment) -> Vec<String> {
    for (name, value) in environment {
        let prefix = format!("{name}=");
        let replaced = variables.extract_if(.., |variable| variable.starts_with(&prefix));
        let variable = match replaced.last() {
            // An image's own options, such as the size of the heap, must still count.
            Some(options) if name == JAVA_OPTIONS_VARIABLE && options.ends_with(value) => options,
            Some(options) if name == JAVA_OPTIONS_VARIABLE => format!("{options} {value}"),
            _ => format!("{prefix}{value}"),
        };
        variables.push(variable);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preparing_twice_changes_no_more_than_preparing_once() {
        let environment = Environment::from([
            ("TOKEN".into(), "inert".into()),
            (JAVA_OPTIONS_VARIABLE.into(), "-Dtrust".into()),
        ]);
        let mut process = json!({
            "env": ["TOKEN=a", "TOKENS=b", "JAVA_TOOL_OPTIONS=-Xmx1g", "TOKEN=c"],
            "capabilities": {"bounding": ["CAP_KILL", "CAP_NET_RAW"], "ambient": null},
            "fromALaterSpecification": 1,
        });
        let expected = json!({
            "env": ["TOKENS=b", "JAVA_TOOL_OPTIONS=-Xmx1g -Dtrust", "TOKEN=inert"],
            "capabilities": {"bounding": ["CAP_KILL"], "ambient": null},
            "fromALaterSpecification": 1,
        });
        for _ in 0..2 {
            prepare(&mut process, &environment).unwrap();
            assert_eq!(process, expected);
        }
    }
}
