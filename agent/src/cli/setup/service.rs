//! Getting a daemon to run with the current configuration: under systemd, or by itself.

use std::{
    fs,
    fs::File,
    os::unix::{
        fs::{MetadataExt, OpenOptionsExt},
        net::UnixStream,
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderMap, Method};
use rustix::{
    fs::Mode,
    net::sockopt::socket_peercred,
    process::{Pid, Signal, kill_process, umask},
};

use super::program::{INSTALLED_PROGRAM, RootsProgram};
use crate::{
    cli::{client::Client, output::print_line},
    config::{Config, DEFAULT_FILE, DEFAULT_SOCKET, DEFAULT_STATE_DIR},
    daemon::ReloadOutcome,
    files,
};

const UNIT: &str = include_str!("../../../../deploy/systemd/postern.service");
const UNIT_FILE: &str = "/etc/systemd/system/postern.service";
const PACKAGED_UNIT_FILE: &str = "/lib/systemd/system/postern.service";
const PACKAGED_PROGRAM: &str = "/usr/bin/postern";
/// This folder exists only while systemd is the machine's service manager.
const SYSTEMD_RUNTIME_FOLDER: &str = "/run/systemd/system";
/// Longer than a daemon's default `drain`.
const TIMEOUT: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Returns a sentence about the daemon, once it is listening.
pub fn start(config: &Config) -> Result<String> {
    umask(Mode::from_raw_mode(0o022));
    let program = RootsProgram::choose()?;
    program.install()?;
    if program.needs_copy() {
        print_line(format!("the program is now in {}", program.path.display()))?;
    }
    let program = program.path;
    let running = running_daemon(config);
    if let Some(pid) = running
        && is_running_program(pid, &program)
    {
        match reload(pid, config)? {
            ReloadOutcome::Reloaded => {
                return Ok("the daemon is running, and has reloaded its configuration".into());
            }
            ReloadOutcome::NeedsRestart => print_line("the new configuration needs a restart")?,
            ReloadOutcome::Failed(cause) => {
                bail!("the daemon keeps its old configuration: {cause}")
            }
        }
    }

    let has_default_paths = config
        .file
        .as_deref()
        .is_none_or(|file| file == DEFAULT_FILE)
        && config.socket == Path::new(DEFAULT_SOCKET)
        && config.state_dir == Path::new(DEFAULT_STATE_DIR);
    let is_from_file = config.file.as_deref() == Some(Path::new(DEFAULT_FILE));
    if Path::new(SYSTEMD_RUNTIME_FOLDER).exists() && (has_default_paths || is_from_file) {
        start_under_systemd(&program)?;
        wait_until_listening(config, "`journalctl -u postern` says why")?;
        return Ok("the daemon is running as postern.service, and starts at boot".into());
    }

    if let Some(pid) = running {
        kill_process(pid, Signal::TERM)?;
        let is_gone = wait_until(|| Ok(running_daemon(config).is_none()))?;
        ensure!(is_gone, "the daemon that was running did not stop");
    }
    let log = config.state_dir.join("daemon.log");
    let pid = start_detached(&program, config, &log)?;
    Ok(format!(
        "the daemon is running as process {pid}, and logs to {}. It is no service, so run this \
         again after a reboot",
        log.display()
    ))
}

fn reload(pid: Pid, config: &Config) -> Result<ReloadOutcome> {
    // This may be left from an earlier reload.
    let _ = ReloadOutcome::take(config);
    kill_process(pid, Signal::HUP)?;
    let mut outcome = None;
    wait_until(|| {
        outcome = ReloadOutcome::take(config)?;
        Ok(outcome.is_some())
    })?;
    outcome.context("the daemon has not said whether it reloaded its configuration: see its log")
}

pub fn running_daemon(config: &Config) -> Option<Pid> {
    let connection = UnixStream::connect(&config.socket).ok()?;
    Some(socket_peercred(connection).ok()?.pid)
}

fn is_running_program(pid: Pid, program: &Path) -> bool {
    let running = fs::metadata(format!("/proc/{}/exe", pid.as_raw_pid()));
    match (running, program.metadata()) {
        (Ok(running), Ok(wanted)) => running.dev() == wanted.dev() && running.ino() == wanted.ino(),
        _ => false,
    }
}

/// A unit that is there already is the administrator's or the package's, and is kept.
fn start_under_systemd(program: &Path) -> Result<()> {
    let is_packaged = program == PACKAGED_PROGRAM && Path::new(PACKAGED_UNIT_FILE).exists();
    if !is_packaged && !Path::new(UNIT_FILE).exists() {
        let unit = UNIT.replace(INSTALLED_PROGRAM, &program.to_string_lossy());
        fs::write(UNIT_FILE, unit).with_context(|| format!("cannot write {UNIT_FILE}"))?;
    }
    for arguments in [
        &["daemon-reload"][..],
        &["enable", "--quiet", "postern.service"],
        &["restart", "postern.service"],
    ] {
        let status = Command::new("systemctl").args(arguments).status();
        let status = status.context("cannot run systemctl")?;
        ensure!(
            status.success(),
            "`systemctl {}` failed",
            arguments.join(" ")
        );
    }
    Ok(())
}

/// Returns the daemon's process id.
fn start_detached(program: &Path, config: &Config, log_path: &Path) -> Result<u32> {
    files::create_private_dir(&config.state_dir)?;
    let log = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(log_path)?;
    let mut command = Command::new(program);
    command
        .arg("daemon")
        .arg("--state-dir")
        .arg(&config.state_dir)
        .arg("--socket")
        .arg(&config.socket)
        // What is in the environment now is the caller's, and may be secret.
        .env_clear()
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    if let Some(file) = &config.file {
        command.arg("--config").arg(file);
    }
    let mut daemon = command.spawn().context("cannot start the daemon")?;

    let see_log = format!("{} says why", log_path.display());
    wait_until(|| Ok(is_listening(config) || daemon.try_wait()?.is_some()))?;
    if !is_listening(config) {
        bail!("the daemon did not start: {see_log}");
    }
    Ok(daemon.id())
}

fn wait_until_listening(config: &Config, advice: &str) -> Result<()> {
    let has_started = wait_until(|| Ok(is_listening(config)))?;
    ensure!(has_started, "the daemon did not start: {advice}");
    Ok(())
}

/// The daemon binds its socket early, and answers only once it has loaded the lock.
fn is_listening(config: &Config) -> bool {
    let client = Client::new(config);
    let headers = HeaderMap::new();
    let response = client.send(Method::GET, "/v1/openapi.json", headers, Vec::new());
    response.is_ok()
}

/// Returns false if `is_done` is still false after [`TIMEOUT`].
fn wait_until(mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + TIMEOUT;
    while !is_done()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}
