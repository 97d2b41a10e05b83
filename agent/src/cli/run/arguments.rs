//! The flags that describe a command and its sandbox.
//!
//! A doc comment on one of these types would show in `--help`.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;

use crate::{
    document::ValueError,
    limits::parse_duration,
    policy::{PortMapping, spec::SandboxSpec},
    sandbox::User,
};

#[derive(Args)]
pub struct CommandArguments {
    /// NAME or UID:GID [default: you. For root, the user behind sudo, or else nobody]
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    pub sandbox: SandboxArguments,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub words: Vec<OsString>,
}

impl CommandArguments {
    pub fn user(&self) -> Result<User> {
        User::choose(self.user.as_deref())
    }

    pub fn program(&self) -> Option<&OsStr> {
        self.words.first().map(OsString::as_os_str)
    }
}

// The flags that a policy can also have as keys, under `sandbox`.
#[derive(Args)]
pub struct SandboxArguments {
    /// Pass a variable on, or set one
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// Show a path that would be hidden, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make a path writable, as the working directory is
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Hide a file or folder, even in the working directory
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Show a server of the run on this machine's loopback
    #[arg(long, value_name = "[MACHINE_PORT:]PORT")]
    #[arg(value_parser = |text: &str| keep_if_valid(text, PortMapping::parse(text)))]
    publish: Vec<String>,
    /// End the command after this long, such as 30m, and exit with 124
    #[arg(long, value_name = "DURATION")]
    #[arg(value_parser = |text: &str| keep_if_valid(text, parse_duration(text)))]
    timeout: Option<String>,
    /// Let the command write git's hooks and settings, which then run outside
    #[arg(long)]
    no_git_guard: bool,
}

impl SandboxArguments {
    /// The flags as a policy's keys. Relative paths start from the working directory.
    pub fn to_spec(&self) -> SandboxSpec {
        SandboxSpec {
            read: self.read.clone(),
            write: self.write.clone(),
            hide: self.hide.clone(),
            env: self.variables.clone(),
            publish: self.publish.clone(),
            timeout: self.timeout.clone(),
            git_guard: self.no_git_guard.then_some(false),
            ..SandboxSpec::default()
        }
    }
}

fn keep_if_valid<T>(text: &str, parsed: Result<T, ValueError>) -> Result<String, ValueError> {
    parsed.map(|_| text.to_owned())
}
