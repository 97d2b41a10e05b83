//! Passing the user's keys to the command, whenever Postern is the terminal's foreground job.

use std::{
    fs::File,
    io,
    io::{IsTerminal, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::getpgrp,
    termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr},
};

/// How soon a job that runs in the background notices `fg`, which sends it no signal.
const FOREGROUND_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The relay from standard input, which is a terminal. Dropping it restores the terminal.
pub struct Keyboard(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The settings to restore, while the terminal is in raw mode.
    original_settings: Option<Termios>,
    is_closed: bool,
}

impl Keyboard {
    pub fn relay_to(master: Arc<File>) -> io::Result<Self> {
        let keyboard = Self(Arc::default());
        keyboard.0.lock().take_terminal()?;
        let state = keyboard.0.clone();
        thread::Builder::new().spawn(move || relay(&state, &master))?;
        Ok(keyboard)
    }

    /// Leaves raw mode for as long as `pause` takes.
    pub fn release_during(&self, pause: impl FnOnce()) {
        let mut state = self.0.lock();
        state.release_terminal();
        pause();
        let _ = state.take_terminal();
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.release_terminal();
        state.is_closed = true;
    }
}

impl State {
    /// Enters raw mode. Returns false for a job in the background, which would be stopped for that.
    fn take_terminal(&mut self) -> io::Result<bool> {
        if is_in_background() {
            return Ok(false);
        }
        if self.original_settings.is_none() {
            self.original_settings = Some(enter_raw_mode()?);
        }
        Ok(true)
    }

    fn release_terminal(&mut self) {
        if let Some(settings) = self.original_settings.take()
            && !is_in_background()
        {
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &settings);
        }
    }
}

/// Ends when the keyboard is dropped, or the terminal hangs up.
fn relay(state: &Mutex<State>, mut master: &File) -> io::Result<()> {
    let mut buffer = [0; 8192];
    loop {
        let mut guard = state.lock();
        if guard.is_closed {
            return Ok(());
        }
        if !guard.take_terminal()? {
            drop(guard);
            thread::sleep(FOREGROUND_CHECK_INTERVAL);
        } else if has_input(Duration::ZERO)? {
            // With the mutex held, so that no key that is meant for the user's shell is taken.
            let length = rustix::io::read(io::stdin(), &mut buffer)?;
            drop(guard);
            if length == 0 {
                return Ok(());
            }
            master.write_all(&buffer[..length])?;
        } else {
            drop(guard);
            has_input(FOREGROUND_CHECK_INTERVAL)?;
        }
    }
}

fn has_input(timeout: Duration) -> io::Result<bool> {
    let stdin = io::stdin();
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&timeout)) {
        Err(Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

fn is_in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Returns the settings that the user's terminal had before.
fn enter_raw_mode() -> io::Result<Termios> {
    let original = tcgetattr(io::stdin())?;
    let mut raw = original.clone();
    raw.make_raw();
    if !io::stdout().is_terminal() {
        // The rest of the pipeline still writes plain newlines.
        raw.output_modes = original.output_modes;
    }
    tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    Ok(original)
}
