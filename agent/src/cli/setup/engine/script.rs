//! The script that an engine calls as its runtime.
//!
//! Podman passes no arguments of its own choosing to a runtime, and Docker before version 25 gives
//! them to a shell unquoted. With a script, changing a runtime's flags also needs no reload.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;

use crate::{
    cli::oci::{DEFAULT_RUNTIME, RuntimePolicy},
    config::{Config, DEFAULT_FILE, DEFAULT_SOCKET},
    text::shell_quoted,
};

/// Where distributions keep runc, which a user's `PATH` may leave out.
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];

// The flags that go into the script. A doc comment here would show in `--help`.
#[derive(Args)]
pub struct RuntimeArguments {
    #[command(flatten)]
    pub policy: RuntimePolicy,
    /// The OCI runtime to wrap
    #[arg(long, value_name = "PATH", default_value = DEFAULT_RUNTIME)]
    runtime: PathBuf,
    /// Flags for that runtime, each written --NAME or --NAME=VALUE
    #[arg(last = true, value_name = "RUNTIME-FLAGS", value_parser = parse_runtime_flag)]
    runtime_flags: Vec<String>,
}

/// `postern oci` would take a value that stands alone for the runtime's command.
fn parse_runtime_flag(word: &str) -> Result<String, &'static str> {
    if !word.starts_with('-') {
        return Err("write a flag and its value as one word, --NAME=VALUE");
    }
    Ok(word.into())
}

pub fn text(program: &Path, arguments: &RuntimeArguments, config: &Config) -> Result<String> {
    let mut words = vec![quoted_path(program)?, "oci".into()];
    let mut add_path = |flag: &str, path: &Path| -> Result<()> {
        words.push(format!("{flag} {}", quoted_path(path)?));
        Ok(())
    };
    if let Some(file) = config.file.as_deref().filter(|file| *file != DEFAULT_FILE) {
        add_path("--config", file)?;
    }
    if config.socket != Path::new(DEFAULT_SOCKET) {
        add_path("--socket", &config.socket)?;
    }
    if let Some(file) = &arguments.policy.file {
        add_path("--policy", file)?;
    }
    add_path("--runtime", &find_program(&arguments.runtime)?)?;
    for (name, value) in arguments.policy.parameters.parameters()? {
        words.push(format!(
            "--set {}",
            shell_quoted(&format!("{name}={value}"))
        ));
    }
    words.push("--".into());
    words.extend(arguments.runtime_flags.iter().map(|it| shell_quoted(it)));
    Ok(format!(
        "#!/bin/sh\n# Written by `postern setup`.\nexec {} \"$@\"\n",
        words.join(" ")
    ))
}

/// The engine calls the script in another folder, so each path is absolute.
fn quoted_path(path: &Path) -> Result<String> {
    let path = path::absolute(path)?;
    let text = path.to_str();
    let text = text.with_context(|| format!("the path {} is not UTF-8", path.display()))?;
    Ok(shell_quoted(text))
}

/// An engine may call its runtime with no `PATH`.
fn find_program(program: &Path) -> Result<PathBuf> {
    let mut candidates = Vec::new();
    if program.components().count() > 1 {
        candidates.push(program.to_owned());
    } else {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&search_path).chain(SYSTEM_FOLDERS.map(PathBuf::from));
        candidates.extend(folders.map(|folder| folder.join(program)));
    }
    let found = candidates.into_iter().find(|path| path.is_file());
    found.with_context(|| {
        format!(
            "cannot find the runtime {}: install it, or name it with --runtime",
            program.display()
        )
    })
}
