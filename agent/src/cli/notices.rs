//! Turns a run's audit records into messages on standard error, while its command runs.

use std::{
    collections::HashSet,
    io,
    path::Path,
    sync::mpsc::{SyncSender, sync_channel},
    thread,
    thread::JoinHandle,
};

use parking_lot::Mutex;

use super::{hints::Hints, output::print_notice};
use crate::{
    audit::{Decision, Observer, Record, RecordKind},
    config::{Config, DEFAULT_FILE, DEFAULT_STATE_DIR},
    error::ErrorCode,
    text::quoted,
};

/// The most distinct notices that are printed, each of them once. The audit log has them all.
const MAX_NOTICES: usize = 200;
/// Leaves room for the calls that wait for approval, even behind all the refusals.
const QUEUE_CAPACITY: usize = 2 * MAX_NOTICES;

/// An audit observer that tells the person at the terminal what was refused, masked or held.
///
/// It prints from a separate thread, so that a blocked standard error holds up no request.
pub struct Notices {
    hints: Hints,
    /// `None` after [`Notices::finish`].
    printer: Mutex<Option<Printer>>,
}

/// The printing thread, with its queue.
struct Printer {
    /// The command line that lists this run's waiting calls.
    approvals_command: String,
    /// The notices that have been queued so far, to leave out repeats.
    seen: HashSet<String>,
    queue: SyncSender<String>,
    thread: JoinHandle<()>,
}

impl Notices {
    pub fn start(hints: Hints) -> io::Result<Self> {
        Self::spawn(hints, "postern approvals".into())
    }

    /// Like [`Notices::start`], for a run whose calls may wait for a person's approval.
    pub fn start_with_approvals(hints: Hints, config: &Config) -> io::Result<Self> {
        Self::spawn(hints, approvals_command(config))
    }

    fn spawn(hints: Hints, approvals_command: String) -> io::Result<Self> {
        let (queue, messages) = sync_channel::<String>(QUEUE_CAPACITY);
        let thread = thread::Builder::new().spawn(move || {
            for message in messages {
                print_notice(&message);
            }
        })?;
        let printer = Printer {
            approvals_command,
            seen: HashSet::new(),
            queue,
            thread,
        };
        Ok(Self {
            hints,
            printer: Mutex::new(Some(printer)),
        })
    }

    /// Waits until every queued notice is printed. Later records are ignored.
    pub fn finish(&self) {
        let printer = self.printer.lock().take();
        if let Some(Printer { queue, thread, .. }) = printer {
            drop(queue);
            let _ = thread.join();
        }
    }
}

impl Observer for Notices {
    fn event(&self, record: &Record) {
        if record.event == RecordKind::Approval && record.action.as_deref() == Some("asked") {
            if let Some(printer) = self.printer.lock().as_ref() {
                printer.enqueue(approval_notice(record, &printer.approvals_command));
            }
        } else if let Some(message) = notice(record, &self.hints)
            && let Some(printer) = self.printer.lock().as_mut()
        {
            printer.enqueue_once(message);
        }
    }
}

impl Printer {
    /// Never blocks: a message that does not fit in the queue is dropped.
    fn enqueue(&self, message: String) {
        let _ = self.queue.try_send(message);
    }

    fn enqueue_once(&mut self, message: String) {
        if self.seen.len() >= MAX_NOTICES {
            return;
        }
        let is_new = self.seen.insert(message.clone());
        if !is_new {
            return;
        }
        self.enqueue(message);
        if self.seen.len() == MAX_NOTICES {
            self.enqueue("further refusals are only in the audit log".into());
        }
    }
}

/// `postern approvals`, with the flags that lead another terminal to the same files.
fn approvals_command(config: &Config) -> String {
    let mut command = String::from("postern approvals");
    if let Some(file) = &config.file
        && file != Path::new(DEFAULT_FILE)
    {
        command += &format!(" --config {}", shell_quoted(file));
    }
    if config.state_dir != Path::new(DEFAULT_STATE_DIR) {
        command += &format!(" --state-dir {}", shell_quoted(&config.state_dir));
    }
    command
}

fn shell_quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

/// The call's arguments are left out, because the run could print a notice just like this one.
fn approval_notice(record: &Record, command: &str) -> String {
    let id = record.target.as_deref().unwrap_or_default();
    let service = record.service.as_ref().map_or("", |name| name.as_str());
    let call = match &record.tool {
        Some(tool) => format!("the tool {}", quoted(tool)),
        None => "a request".into(),
    };
    format!(
        "{call} of `{service}` waits for approval. In another terminal, read it with `{command}`, \
         and add `approve {id} --reason TEXT` or `deny {id} --reason TEXT` to decide"
    )
}

/// `None` for a record that the user need not hear about.
fn notice(record: &Record, hints: &Hints) -> Option<String> {
    match (record.event, record.action.as_deref()) {
        (RecordKind::Redaction, _) => {
            let subject = record.subject();
            Some(format!("masked a secret in a response from {subject}"))
        }
        (RecordKind::Stripped, _) => stripped_notice(record),
        (RecordKind::End, Some("expired")) => Some(
            "the run's time is up, and its way out is shut. To allow more, raise `limits.ttl`"
                .into(),
        ),
        (RecordKind::End, Some("revoked")) => {
            Some("the run is revoked, and its way out is shut".into())
        }
        _ => refusal_notice(record, hints),
    }
}

fn stripped_notice(record: &Record) -> Option<String> {
    let header = record.target.as_deref()?;
    let host = record.host.as_deref()?;
    Some(format!(
        "removed the client's own `{header}` header from a request to {host}, as it could sign in \
         to anyone's account. To pass it on: set `keepClientCredentials: true` on that host's \
         service."
    ))
}

fn refusal_notice(record: &Record, hints: &Hints) -> Option<String> {
    if record.is_quiet() {
        return None;
    }
    let code = record.code?;
    let decision = record.decision?;
    let only_counts_repeats = record.count.is_some();
    if code == ErrorCode::Cancelled || decision == Decision::Ignored || only_counts_repeats {
        return None;
    }

    let verb = decision.name();
    let subject = if record.event == RecordKind::Dns {
        format!("the name {}", record.subject())
    } else {
        record.subject()
    };
    let reason = match &record.detail {
        Some(detail) => format!("{}: {detail}", code.code()),
        None => code.code().to_string(),
    };
    let mut message = format!("{verb} {subject} ({reason}). {code}");
    if let Some(hint) = hints.hint(record) {
        message += &format!(" To allow it: {hint}.");
    }
    Some(message)
}
