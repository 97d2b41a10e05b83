//! Calling the real OCI runtime.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::command_line::CommandLine;

/// A runtime such as runc, with the arguments that the engine gave for it.
pub struct Runtime<'a> {
    pub program: &'a Path,
    line: &'a CommandLine<'a>,
}

/// The parts of a container's state that Postern needs.
#[derive(Deserialize)]
pub struct ContainerState {
    pub pid: i32,
    pub bundle: PathBuf,
}

impl<'a> Runtime<'a> {
    pub fn new(program: &'a Path, line: &'a CommandLine<'a>) -> Self {
        Self { program, line }
    }

    /// Replaces this process with the engine's call. Returns only if that fails.
    pub fn hand_over(&self) -> anyhow::Error {
        let error = Command::new(self.program).args(self.line.whole).exec();
        anyhow::Error::from(error).context(self.cannot_run())
    }

    /// Makes the engine's call, with this process's standard streams, and waits for it.
    pub fn call(&self) -> Result<ExitStatus> {
        let status = Command::new(self.program).args(self.line.whole).status();
        status.with_context(|| self.cannot_run())
    }

    /// The first process of a container that has just been created.
    pub fn pid_of(&self, id: &str) -> Result<i32> {
        // Reading the file, which every engine asks for, saves starting the runtime again.
        let Some(file) = self.line.option(&["pid-file"]) else {
            return Ok(self.state_of(id)?.pid);
        };
        let cannot_read = || format!("cannot read the container's pid from {file}");
        let text = fs::read_to_string(file).with_context(cannot_read)?;
        text.trim().parse().with_context(cannot_read)
    }

    pub fn state_of(&self, id: &str) -> Result<ContainerState> {
        let output = self.own_call(&["state", id])?;
        serde_json::from_slice(&output)
            .context("the runtime's state of the container is unreadable")
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.own_call(&["delete", "--force", id]).map(drop)
    }

    /// Makes a call that the engine did not ask for, and returns its output.
    fn own_call(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = Command::new(self.program)
            .args(self.line.global_options)
            .args(arguments)
            .stdin(Stdio::null())
            .output()
            .with_context(|| self.cannot_run())?;
        ensure!(
            output.status.success(),
            "the runtime's `{}` failed: {}",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(output.stdout)
    }

    fn cannot_run(&self) -> String {
        format!("cannot run the runtime {}", self.program.display())
    }
}
