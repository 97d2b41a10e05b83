//! Installs the coding agents of `tests/clients/agents`, where they are missing.
//!
//! Nothing here starts an agent: each calls its maker, and this has the machine's network.

use std::{env::consts::ARCH, fs, path::Path};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools;

const NODE: &str = "nodejs=24.16.0";
/// aider does not run on a later one.
const PYTHON: &str = "python=3.12.15";
const NODE_PACKAGES: &[&str] = &[
    "@anthropic-ai/claude-code@2.1.358",
    "@google/gemini-cli@0.72.0",
    "@openai/codex@0.177.4",
    "opencode-ai@1.19.5",
];
const AIDER: &str = "aider-chat==0.86.2";

pub fn install(sh: &Shell) -> Result<()> {
    tools::install_debian(sh, &["tmux"])?;
    let prefix = sh.current_dir().join("target/tools/agents");
    let contents = format!("{NODE}\n{PYTHON}\n{}\n{AIDER}\n", NODE_PACKAGES.join("\n"));
    tools::install_once(sh, &prefix, &contents, || install_into(sh, &prefix))
}

fn install_into(sh: &Shell, prefix: &Path) -> Result<()> {
    tools::install_conda_forge(sh, &prefix.join("node"), &[NODE])?;
    tools::install_conda_forge(sh, &prefix.join("python"), &[PYTHON])?;
    cmd!(sh, "npm install --silent --ignore-scripts --no-audit")
        .args(["--global", "--prefix"])
        .arg(prefix.join("node"))
        .args(NODE_PACKAGES)
        .run()?;
    link_native_programs(&prefix.join("node/lib/node_modules"))?;
    cmd!(sh, "{prefix}/python/bin/python -I -m venv {prefix}/aider").run()?;
    cmd!(sh, "{prefix}/aider/bin/pip install -q {AIDER}").run()?;
    Ok(())
}

/// Does the work of two packages' install scripts, one of which would also start its agent.
fn link_native_programs(modules: &Path) -> Result<()> {
    let cpu = if ARCH == "aarch64" { "arm64" } else { "x64" };
    let claude = format!("@anthropic-ai/claude-code-linux-{cpu}/claude");
    let opencode = format!("opencode-linux-{cpu}/bin/opencode");
    for (package, native, stub) in [
        ("@anthropic-ai/claude-code", claude, "bin/claude.exe"),
        ("opencode-ai", opencode, "bin/opencode.exe"),
    ] {
        let package = modules.join(package);
        fs::remove_file(package.join(stub))?;
        fs::hard_link(
            package.join("node_modules").join(&native),
            package.join(stub),
        )
        .with_context(|| format!("npm did not install {native}"))?;
    }
    Ok(())
}
