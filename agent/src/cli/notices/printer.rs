//! Prints notices from a thread of its own, so that a blocked standard error holds up no request.

use std::{
    collections::HashSet,
    io,
    io::{IsTerminal, Write},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    thread::JoinHandle,
};

use crate::{cli::output::print_notice, sandbox::Screen};

/// The most distinct notices that are printed, each of them once. The audit log has them all.
const MAX_NOTICES: usize = 200;
/// Leaves room for the calls that wait for approval, even behind all the refusals.
const QUEUE_CAPACITY: usize = 2 * MAX_NOTICES;
/// A desktop notification (OSC 9), which other terminals ignore, and then the bell. A full-screen
/// interface soon draws over a line of text.
const APPROVAL_ALERT: &str = "\x1b]9;Postern: a call waits for `postern approvals`\x07\x07";

/// How soon the person has to see a notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// It is held back while the command has the whole screen. The run's summary then tells it.
    CanWait,
    AtOnce,
    /// A call waits for the person.
    NeedsAnswer,
}

/// The printing thread, with its queue.
pub struct Printer {
    /// The notices that have been queued so far, to leave out repeats.
    seen: HashSet<String>,
    queue: SyncSender<(String, Urgency)>,
    /// Its result says whether it held a notice back.
    thread: JoinHandle<bool>,
}

impl Printer {
    pub fn start(screen: Option<Screen>) -> io::Result<Self> {
        // What goes to a file or a pipe is in nobody's way.
        let screen = screen.filter(|_| io::stderr().is_terminal());
        let (queue, notices) = sync_channel(QUEUE_CAPACITY);
        let thread = thread::Builder::new().spawn(move || print_all(notices, screen))?;
        Ok(Self {
            seen: HashSet::new(),
            queue,
            thread,
        })
    }

    /// Never blocks: a message that does not fit in the queue is dropped.
    pub fn enqueue(&mut self, message: String, urgency: Urgency) {
        if urgency == Urgency::NeedsAnswer {
            let _ = self.queue.try_send((message, urgency));
            return;
        }
        if self.seen.len() >= MAX_NOTICES || !self.seen.insert(message.clone()) {
            return;
        }
        let _ = self.queue.try_send((message, urgency));
        if self.seen.len() == MAX_NOTICES {
            let last = "further refusals are only in the audit log".to_owned();
            let _ = self.queue.try_send((last, Urgency::CanWait));
        }
    }

    /// Waits until the queue is empty, and returns whether any notice was held back.
    pub fn finish(self) -> bool {
        drop(self.queue);
        self.thread.join().unwrap_or(true)
    }
}

fn print_all(notices: Receiver<(String, Urgency)>, screen: Option<Screen>) -> bool {
    let mut has_held_back = false;
    for (message, urgency) in notices {
        let is_screen_taken = screen.as_ref().is_some_and(Screen::is_taken);
        if is_screen_taken && urgency == Urgency::CanWait {
            has_held_back = true;
            continue;
        }
        print_notice(&message);
        if is_screen_taken && urgency == Urgency::NeedsAnswer {
            let _ = io::stderr().write_all(APPROVAL_ALERT.as_bytes());
        }
    }
    has_held_back
}
