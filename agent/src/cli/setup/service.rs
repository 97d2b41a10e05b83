//! Getting a daemon to run with the current configuration: under systemd, or by itself.

use std::{
    env, fs,
    fs::{File, Permissions},
    io,
    os::unix::{
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
        net::UnixStream,
        process::CommandExt,
    },
    path::{Path, PathBuf},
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
use tempfile::NamedTempFile;

use crate::{
    cli::client::Client,
    config::{Config, DEFAULT_FILE, DEFAULT_SOCKET, DEFAULT_STATE_DIR},
    files,
};

const UNIT: &str = include_str!("../../../../deploy/systemd/postern.service");
const UNIT_FILE: &str = "/etc/systemd/system/postern.service";
/// This folder exists only while systemd is the machine's service manager.
const SYSTEMD_RUNTIME_FOLDER: &str = "/run/systemd/system";
/// Where [`UNIT`] expects the program.
const INSTALLED_PROGRAM: &str = "/usr/local/bin/postern";
/// For a machine on which users can write in `/usr/local/bin`, such as a CI runner.
const PRIVATE_PROGRAM: &str = "/usr/libexec/postern/postern";
/// Longer than a daemon's default `drain`.
const TIMEOUT: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A daemon reloads within milliseconds of the signal, and has no way to say that it has.
const RELOAD_DELAY: Duration = Duration::from_millis(300);

/// Returns a sentence about the daemon, once it is listening.
pub fn start(config: &Config) -> Result<String> {
    umask(Mode::from_raw_mode(0o022));
    let program = program_for_root()?;
    let running = running_daemon(config);
    if let Some(pid) = running
        && is_running_program(pid, &program)
    {
        kill_process(pid, Signal::HUP)?;
        thread::sleep(RELOAD_DELAY);
        return Ok("the daemon is running, and has reloaded its configuration".into());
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
    let log = start_detached(&program, config)?;
    Ok(format!(
        "the daemon is running, and logs to {}. It is no service, so run this again after a reboot",
        log.display()
    ))
}

/// This program, at a path that only root can change. Whoever can replace the daemon's program is
/// root, so one in a user's home is copied.
fn program_for_root() -> Result<PathBuf> {
    let own = env::current_exe()?;
    // The path goes into the unit as it is.
    let is_plain_word = own.to_str().is_some_and(|path| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-./_".contains(&byte);
        path.bytes().all(is_plain)
    });
    if is_plain_word && is_roots_alone(&own) {
        return Ok(own);
    }
    let mut places = [INSTALLED_PROGRAM, PRIVATE_PROGRAM]
        .map(Path::new)
        .into_iter();
    let place = places.find(|path| is_roots_alone(&path.with_file_name("")));
    let place = place.context("others than root can write in /usr: install Postern elsewhere")?;
    let bytes = fs::read("/proc/self/exe")?;
    if !is_roots_alone(place) || files::if_present(fs::read(place))?.as_ref() != Some(&bytes) {
        install(&bytes, place).with_context(|| format!("cannot write {}", place.display()))?;
    }
    Ok(place.to_owned())
}

/// Whether only root can change `path` and the folders above it, as far as they exist.
fn is_roots_alone(path: &Path) -> bool {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    let mut existing = path.ancestors().filter_map(|path| path.metadata().ok());
    existing.all(|file| file.uid() == 0 && file.mode() & WRITABLE_BY_OTHERS == 0)
}

fn install(program: &[u8], path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let copy = NamedTempFile::new_in(folder)?.into_temp_path();
    fs::write(&copy, program)?;
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    Ok(copy.persist(path)?)
}

fn running_daemon(config: &Config) -> Option<Pid> {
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

/// A unit that is there already is the administrator's, and is kept.
fn start_under_systemd(program: &Path) -> Result<()> {
    if !Path::new(UNIT_FILE).exists() {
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

/// Returns the path of the daemon's log.
fn start_detached(program: &Path, config: &Config) -> Result<PathBuf> {
    files::create_private_dir(&config.state_dir)?;
    let path = config.state_dir.join("daemon.log");
    let log = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path)?;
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

    let see_log = format!("{} says why", path.display());
    wait_until(|| Ok(is_listening(config) || daemon.try_wait()?.is_some()))?;
    if !is_listening(config) {
        bail!("the daemon did not start: {see_log}");
    }
    Ok(path)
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
fn wait_until(mut is_done: impl FnMut() -> io::Result<bool>) -> io::Result<bool> {
    let deadline = Instant::now() + TIMEOUT;
    while !is_done()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}
