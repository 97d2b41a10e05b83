//! The values in a policy's `sandbox` key.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::SandboxSpec;
use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    limits::parse_duration,
};

/// A port of the run, and the port of the machine's loopback at which it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PortMapping {
    pub machine_port: u16,
    pub run_port: u16,
}

impl PortMapping {
    /// Reads `PORT`, or `MACHINE_PORT:RUN_PORT`.
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        let (machine_port, run_port) = text.split_once(':').unwrap_or((text, text));
        match (machine_port.parse(), run_port.parse()) {
            (Ok(machine_port @ 1..), Ok(run_port @ 1..)) => Ok(Self {
                machine_port,
                run_port,
            }),
            _ => Err(ValueError::new(
                "this is not a port",
                "write it like 3000, or 8080:3000 for the run's port 3000 at the machine's 8080",
            )),
        }
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.machine_port, self.run_port)
    }
}

/// Splits one of git's settings into its key and its value.
pub fn parse_git_setting(text: &str) -> Result<(&str, &str), ValueError> {
    let setting = text.split_once('=').filter(|(key, _)| key.contains('.'));
    setting.ok_or_else(|| {
        ValueError::new(
            "this is not a setting of git's",
            "write it like `core.autocrlf=input`",
        )
    })
}

pub(super) fn check(spec: &SandboxSpec, field: &FieldPath, diagnostics: &mut Diagnostics) {
    diagnostics.parse_each(&field.key("publish"), &spec.publish, PortMapping::parse);
    diagnostics.parse_each(&field.key("gitConfig"), &spec.git_config, |text| {
        parse_git_setting(text).map(drop)
    });
    diagnostics.parse_optional(&field.key("timeout"), &spec.timeout, parse_duration);
}
