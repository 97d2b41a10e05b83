//! Giving the command a pseudoterminal of its own, so that it cannot type into the user's terminal
//! or listen to it later.

use std::{
    fs::File,
    io,
    io::{IsTerminal, Read, Write},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    thread,
    thread::JoinHandle,
    time::Duration,
};

use rustix::{
    io::ioctl_fionread,
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{LocalModes, OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize},
};

use super::keyboard::Keyboard;

const DRAIN_INTERVAL: Duration = Duration::from_millis(10);
const DRAIN_ATTEMPTS: usize = 20;

/// A pseudoterminal that was made inside the sandbox.
pub(super) struct Pty {
    pub master: OwnedFd,
    /// The number of a standard stream that is on the pseudoterminal.
    pub stream_number: i32,
}

/// Inside the sandbox: replaces each stream that is a terminal with one new pseudoterminal.
pub(super) fn replace_terminals(streams: &mut [OwnedFd; 3]) -> io::Result<Option<Pty>> {
    let Some(first) = streams.iter().position(IsTerminal::is_terminal) else {
        return Ok(None);
    };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;

    let original = &streams[first];
    tcsetattr(&slave, OptionalActions::Now, &tcgetattr(original)?)?;
    tcsetwinsize(&slave, tcgetwinsize(original)?)?;
    for stream in streams {
        if stream.is_terminal() {
            *stream = slave.try_clone()?;
        }
    }
    Ok(Some(Pty {
        master,
        stream_number: first as i32,
    }))
}

/// A view of what the command does with its pseudoterminal.
#[derive(Clone)]
pub struct Screen(Arc<File>);

impl Screen {
    /// `master` is the master side of the command's pseudoterminal.
    pub fn new(master: OwnedFd) -> Self {
        Self(Arc::new(master.into()))
    }

    /// Whether the command reads single keys, as a full-screen interface does.
    pub fn is_taken(&self) -> bool {
        tcgetattr(&self.0).is_ok_and(|settings| !settings.local_modes.contains(LocalModes::ICANON))
    }
}

/// The relay, outside the sandbox, between the user's terminal and the command's pseudoterminal.
///
/// Drop it only after the command has ended, as dropping waits for the last of the output.
pub struct Terminal {
    master: Arc<File>,
    display: Arc<File>,
    output_relay: Option<JoinHandle<()>>,
    /// `None` if standard input is not the terminal.
    keyboard: Option<Keyboard>,
}

impl Terminal {
    pub fn connect(screen: &Screen) -> io::Result<Self> {
        let mut terminal = Self {
            master: screen.0.clone(),
            display: Arc::new(open_display()?),
            output_relay: None,
            keyboard: None,
        };
        if io::stdin().is_terminal() {
            terminal.keyboard = Some(Keyboard::relay_to(terminal.master.clone())?);
        }
        let master = terminal.master.clone();
        let display = terminal.display.clone();
        let output_relay = thread::Builder::new().spawn(move || relay(&master, &display))?;
        terminal.output_relay = Some(output_relay);
        Ok(terminal)
    }

    /// Gives the pseudoterminal the current size of the user's terminal. If that is a change, the
    /// kernel tells the command.
    pub fn resize(&self) {
        if let Ok(size) = tcgetwinsize(&self.display) {
            let _ = tcsetwinsize(&self.master, size);
        }
    }

    /// Gives the user's terminal back, as it was found, for as long as `pause` takes.
    pub fn release_during(&self, pause: impl FnOnce()) {
        self.wait_for_output();
        match &self.keyboard {
            Some(keyboard) => keyboard.release_during(pause),
            None => pause(),
        }
        self.resize();
    }

    /// A full-screen program restores the screen just before it stops.
    fn wait_for_output(&self) {
        for _ in 0..DRAIN_ATTEMPTS {
            thread::sleep(DRAIN_INTERVAL);
            if !ioctl_fionread(&self.master).is_ok_and(|waiting| waiting > 0) {
                return;
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(output_relay) = self.output_relay.take() {
            let _ = output_relay.join();
        }
    }
}

/// The user's terminal, through whichever standard stream is on it.
fn open_display() -> io::Result<File> {
    let descriptor = if io::stdout().is_terminal() {
        io::stdout().as_fd().try_clone_to_owned()?
    } else if io::stderr().is_terminal() {
        io::stderr().as_fd().try_clone_to_owned()?
    } else {
        io::stdin().as_fd().try_clone_to_owned()?
    };
    Ok(File::from(descriptor))
}

/// Goes on reading when writing fails, so that the command does not block on a terminal that has
/// hung up.
fn relay(mut from: &File, mut to: &File) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let _ = to.write_all(&buffer[..length]);
    }
}
