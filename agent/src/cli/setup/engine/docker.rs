//! Adding a runtime to Docker's `daemon.json`, and having Docker read that file again.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};

use super::change::FileChange;
use crate::{document, files, text::Name};

pub const DEFAULT_FILE: &str = "/etc/docker/daemon.json";
const DEFAULT_PID_FILE: &str = "/var/run/docker.pid";
/// Docker does not answer the signal, and a script's next line may well use the runtime.
const RELOAD_DELAY: Duration = Duration::from_millis(500);
const RUNTIMES_KEY: &str = "runtimes";

/// Docker's configuration, as it is before the change.
pub struct DockerConfig {
    file: PathBuf,
    settings: Map<String, Value>,
}

impl DockerConfig {
    /// To Docker, a missing or empty file means the defaults.
    pub fn read(file: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", file.display());
        let bytes = files::if_present(files::read_bounded(file, document::MAX_BYTES));
        let bytes = bytes.with_context(cannot_read)?.unwrap_or_default();
        let text = document::decode_text(&bytes).map_err(|error| error.in_file(file))?;
        let settings = match text.trim() {
            "" => Map::new(),
            _ => serde_json::from_str(&text).with_context(cannot_read)?,
        };
        Ok(Self {
            file: file.to_owned(),
            settings,
        })
    }

    pub fn add_runtime(&self, name: &Name, script: &Path) -> Result<FileChange> {
        let flags = self.running_docker().and_then(|it| it.cmdline().ok());
        ensure!(
            !flags
                .iter()
                .flatten()
                .any(|it| it.starts_with("--add-runtime")),
            "Docker was started with --add-runtime, and would not start again with `{RUNTIMES_KEY}` \
             in its file too: move those runtimes to {}",
            self.file.display()
        );
        let mut settings = self.settings.clone();
        let runtimes = settings.entry(RUNTIMES_KEY).or_insert(json!({}));
        let runtimes = runtimes.as_object_mut().with_context(|| {
            format!(
                "`{RUNTIMES_KEY}` in {} is not an object",
                self.file.display()
            )
        })?;
        let runtime = json!({"path": script.to_string_lossy()});
        let old_runtime = runtimes.insert(name.to_string(), runtime.clone());

        let show = |runtime: Value| format!("\"{RUNTIMES_KEY}\": {{\"{name}\": {runtime}}}");
        let new_text = serde_json::to_string_pretty(&settings)? + "\n";
        FileChange::of_part(&self.file, new_text, old_runtime.map(show), show(runtime))
    }

    /// Returns a sentence about what was done. A reload stops no container.
    pub fn reload(&self) -> Result<&'static str> {
        let Some(pid) = self.running_docker().and_then(|it| Pid::from_raw(it.pid)) else {
            return Ok("Docker will have the runtime once it starts, or is reloaded");
        };
        kill_process(pid, Signal::HUP).context("cannot have Docker reload")?;
        thread::sleep(RELOAD_DELAY);
        Ok("Docker has been told to reload its configuration")
    }

    /// The Docker daemon whose file this is.
    fn running_docker(&self) -> Option<Process> {
        let usual = (self.file == Path::new(DEFAULT_FILE)).then_some(DEFAULT_PID_FILE);
        let pid_file = self
            .settings
            .get("pidfile")
            .and_then(Value::as_str)
            .or(usual)?;
        let pid = fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
        let process = Process::new(pid).ok()?;
        // After a crash the file may name another program, which the signal would end.
        (process.stat().ok()?.comm == "dockerd").then_some(process)
    }
}
