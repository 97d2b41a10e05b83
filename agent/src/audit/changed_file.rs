//! A file that a run has changed, and that another tool will execute.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A file that a run has changed, and that another tool will execute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangedFile {
    /// From the working directory.
    pub path: String,
    /// What the file is, such as `CI workflow`.
    pub kind: String,
}
