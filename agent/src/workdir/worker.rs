//! A thread that works until it is told to stop.

use std::{
    io::{self, PipeReader, PipeWriter, Write},
    os::fd::OwnedFd,
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The thread has the same rights to files as the one that starts it.
pub struct Worker<T> {
    stop: PipeWriter,
    thread: JoinHandle<T>,
}

/// A worker's way to learn that it has to stop.
pub struct StopSignal(PipeReader);

impl<T: Send + 'static> Worker<T> {
    pub fn start(
        name: &str,
        work: impl FnOnce(&StopSignal) -> T + Send + 'static,
    ) -> io::Result<Self> {
        let (reader, stop) = io::pipe()?;
        let builder = thread::Builder::new().name(name.into());
        let thread = builder.spawn(move || work(&StopSignal(reader)))?;
        Ok(Self { stop, thread })
    }

    /// Waits for the work's result. There is none if the thread failed.
    pub fn stop(mut self) -> Option<T> {
        // Closing the pipe would not do while a child process holds a copy of it.
        let _ = self.stop.write_all(b"\n");
        self.thread.join().ok()
    }
}

impl StopSignal {
    /// Waits for `pause`, or until `input` can be read. Returns true if the worker has to stop.
    pub fn wait(&self, pause: Duration, input: Option<&OwnedFd>) -> bool {
        let mut awaited = vec![PollFd::new(&self.0, PollFlags::IN)];
        awaited.extend(input.map(|input| PollFd::new(input, PollFlags::IN)));
        let timeout = Timespec::try_from(pause).unwrap_or_default();
        poll(&mut awaited, Some(&timeout)).is_ok() && !awaited[0].revents().is_empty()
    }
}
