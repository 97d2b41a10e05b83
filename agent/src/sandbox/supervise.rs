//! Running the command as a child of init: starting it, passing signals on, and waiting for it.
//!
//! Init plays the part of a shell. It leads the session, and the command is a job in it, so that
//! the kernel lets Ctrl-Z stop the command.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    io::Write,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use anyhow::{Context, Result};
use rustix::{
    io::retry_on_intr,
    process::{Pid, Signal, WaitOptions, ioctl_tiocsctty, kill_process, kill_process_group, wait},
};

use super::control::{self, Event};
use crate::{sys, text::quoted};

// The exit statuses that a shell gives.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNAL_BASE: i32 = 128;
pub const KILLED: u8 = (SIGNAL_BASE + libc::SIGKILL) as u8;

/// A terminal or a shell sends these to a whole job.
const JOB_SIGNALS: [Signal; 5] = [
    Signal::INT,
    Signal::QUIT,
    Signal::HUP,
    Signal::TSTP,
    Signal::CONT,
];
/// These ask a command to end, which it cannot do while it is stopped.
const ENDING_SIGNALS: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::HUP, Signal::TERM];

static IS_COMMAND_STOPPED: AtomicBool = AtomicBool::new(false);

/// Runs the program and arguments in `words`, and returns its exit status. `terminal_stream` is
/// the number of the standard stream that is to be its controlling terminal.
pub fn supervise(
    words: &[OsString],
    environment: Vec<(OsString, OsString)>,
    streams: [OwnedFd; 3],
    terminal_stream: Option<i32>,
    socket: &UnixStream,
) -> Result<u8> {
    let (program, arguments) = words.split_first().context("there is no command")?;
    if let Some(terminal) = terminal_stream.and_then(|number| streams.get(number as usize)) {
        ioctl_tiocsctty(terminal)?;
    }
    let [stdin, stdout, stderr] = streams;
    let own_stderr = File::from(stderr.try_clone()?);
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(environment)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    sys::as_foreground_job(&mut command, terminal_stream);
    let child = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => return report_spawn_failure(program, &error, own_stderr),
    };
    // This closes init's copies of the streams.
    drop(command);
    drop(own_stderr);

    let messages = socket.try_clone()?;
    thread::Builder::new().spawn(move || forward_signals(&messages, child))?;
    wait_for(child, socket)
}

fn report_spawn_failure(program: &OsStr, error: &io::Error, mut stderr: File) -> Result<u8> {
    let program = quoted(&program.to_string_lossy());
    let hint = "homes and /tmp are hidden from it, unless shared with --read PATH";
    writeln!(stderr, "postern: cannot run {program}: {error} ({hint})")?;
    match error.kind() {
        io::ErrorKind::NotFound => Ok(NOT_FOUND),
        _ => Ok(CANNOT_EXECUTE),
    }
}

fn forward_signals(messages: &UnixStream, child: Pid) {
    while let Ok(number) = control::receive(messages)
        && let Some(signal) = Signal::from_named_raw(number)
    {
        // These fail only once the command has ended.
        if JOB_SIGNALS.contains(&signal) {
            let _ = kill_process_group(child, signal);
        } else {
            let _ = kill_process(child, signal);
        }
        if ENDING_SIGNALS.contains(&signal) && IS_COMMAND_STOPPED.load(SeqCst) {
            let _ = kill_process_group(child, Signal::CONT);
        }
    }
    // Postern is dead, and the command must not outlive it.
    process::exit(KILLED.into());
}

/// Returns the status that a shell would report. Also reaps the orphans that the kernel hands to
/// process 1.
fn wait_for(child: Pid, socket: &UnixStream) -> Result<u8> {
    let options = WaitOptions::UNTRACED | WaitOptions::CONTINUED;
    loop {
        let Some((pid, status)) = retry_on_intr(|| wait(options))? else {
            continue;
        };
        if pid != child {
            continue;
        }
        if let Some(exit_code) = status.exit_status() {
            return Ok(exit_code as u8);
        }
        if let Some(signal) = status.terminating_signal() {
            return Ok((SIGNAL_BASE + signal) as u8);
        }
        IS_COMMAND_STOPPED.store(status.stopped(), SeqCst);
        if status.stopped() {
            control::send(socket, &Event::Stopped)?;
        }
    }
}
