//! Installs the official MCP conformance suite, where it is missing.
//!
//! It has a prefix of its own, as it needs a newer Node.js than the other test clients.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

const NODE: &str = "nodejs=24.16.0";
/// The suite's client for the 2025 revisions is the SDK's, so that is pinned too.
const NODE_PACKAGES: &[&str] = &[
    "@modelcontextprotocol/conformance@0.2.0-alpha.12",
    "@modelcontextprotocol/sdk@1.32.3",
];

pub fn install(sh: &Shell) -> Result<()> {
    let prefix = sh.current_dir().join("target/tools/mcp-conformance");
    let contents = format!("{NODE}\n{}\n", NODE_PACKAGES.join("\n"));
    tools::install_once(sh, &prefix, &contents, || install_into(sh, &prefix))
}

fn install_into(sh: &Shell, prefix: &Path) -> Result<()> {
    tools::install_conda_forge(sh, prefix, &[NODE])?;
    cmd!(sh, "npm install --silent --ignore-scripts --no-audit")
        .arg("--prefix")
        .arg(prefix)
        .args(NODE_PACKAGES)
        .run()?;
    Ok(())
}
