//! Turns a run's audit records into messages on standard error, while its command runs.

mod printer;

use std::{collections::BTreeSet, io, path::Path};

use parking_lot::Mutex;
use printer::{Printer, Urgency};

use super::hints::Hints;
use crate::{
    address::Authority,
    audit::{Observer, Record, RecordKind},
    config::{Config, DEFAULT_FILE, DEFAULT_STATE_DIR},
    error::ErrorCode,
    learn::CredentialAdvice,
    sandbox::Screen,
    text::{quoted, shell_quoted},
};

/// An audit observer that tells the person at the terminal what was refused, masked or held.
pub struct Notices {
    hints: Hints,
    /// The command line that lists this run's waiting calls.
    approvals_command: String,
    is_learning: bool,
    has_profile: bool,
    /// `None` after [`Notices::finish`].
    printer: Mutex<Option<Printer>>,
}

/// What the notices of a `postern run` depend on.
pub struct RunSettings<'a> {
    pub config: &'a Config,
    /// While the command has taken this screen, ordinary notices are held back.
    pub screen: Option<Screen>,
    pub is_learning: bool,
    pub has_profile: bool,
}

impl Notices {
    pub fn start(hints: Hints) -> io::Result<Self> {
        Ok(Self {
            hints,
            approvals_command: "postern approvals".into(),
            is_learning: false,
            has_profile: false,
            printer: Mutex::new(Some(Printer::start(None)?)),
        })
    }

    pub fn start_for_run(hints: Hints, settings: RunSettings) -> io::Result<Self> {
        Ok(Self {
            hints,
            approvals_command: approvals_command(settings.config),
            is_learning: settings.is_learning,
            has_profile: settings.has_profile,
            printer: Mutex::new(Some(Printer::start(settings.screen)?)),
        })
    }

    /// Waits until every queued notice is printed, and returns whether any was held back. Later
    /// records are ignored.
    pub fn finish(&self) -> bool {
        let printer = self.printer.lock().take();
        printer.is_some_and(Printer::finish)
    }

    /// `None` for a record that the user need not hear about.
    fn notice(&self, record: &Record) -> Option<(String, Urgency)> {
        let message = match (record.event, record.action.as_deref()) {
            (RecordKind::Approval, Some("asked")) => {
                let message = approval_notice(record, &self.approvals_command);
                return Some((message, Urgency::NeedsAnswer));
            }
            // The client is about to retry for minutes, with no word of why.
            (RecordKind::Stripped, _) if self.is_learning => {
                return Some((learning_notice(record)?, Urgency::AtOnce));
            }
            (RecordKind::Stripped, _) => stripped_notice(record)?,
            (RecordKind::Redaction, _) => {
                format!("masked a secret in a response from {}", record.subject())
            }
            (RecordKind::End, Some("expired")) => {
                "the run's time is up, and its way out is shut. To allow more, raise `limits.ttl`"
                    .into()
            }
            (RecordKind::End, Some("revoked")) => {
                "the run is revoked, and its way out is shut".into()
            }
            // Such a run may have no policy file to which the hint could be applied.
            _ if self.has_profile && record.code == Some(ErrorCode::HostNotAllowed) => {
                refusal_notice(record, &self.hints)? + " For this run only, see `postern allow`."
            }
            _ => refusal_notice(record, &self.hints)?,
        };
        Some((message, Urgency::CanWait))
    }
}

impl Observer for Notices {
    fn event(&self, record: &Record) {
        if let Some((message, urgency)) = self.notice(record)
            && let Some(printer) = self.printer.lock().as_mut()
        {
            printer.enqueue(message, urgency);
        }
    }
}

/// `postern approvals`, with the flags that lead another terminal to the same files.
fn approvals_command(config: &Config) -> String {
    let mut command = String::from("postern approvals");
    if let Some(file) = &config.file
        && file != Path::new(DEFAULT_FILE)
    {
        command += &format!(" --config {}", shell_quoted(&file.to_string_lossy()));
    }
    if config.state_dir != Path::new(DEFAULT_STATE_DIR) {
        command += &format!(
            " --state-dir {}",
            shell_quoted(&config.state_dir.to_string_lossy())
        );
    }
    command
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

fn stripped_notice(record: &Record) -> Option<String> {
    let header = record.target.as_deref()?;
    let host = record.host.as_deref()?;
    Some(format!(
        "removed the client's own `{header}` header from a request to {host}, as it could sign in \
         to anyone's account. To pass it on: set `keepClientCredentials: true` on that host's \
         service."
    ))
}

fn learning_notice(record: &Record) -> Option<String> {
    let header = record.target.as_deref()?;
    let host = record.host.as_deref()?;
    let authority = Authority::parse(host, record.port?).ok()?;
    let advice = CredentialAdvice::for_host(&authority, Some(header), &BTreeSet::new());
    let Some(advice) = advice else {
        return stripped_notice(record);
    };
    let service = match &advice.service {
        Some(service) => format!("`{service}` under `services`"),
        None => format!("a service for {host} that names it"),
    };
    Some(format!(
        "removed the client's own `{header}` header from a request to {host}, as learning sends no \
         key to a new host. The client may now fail, or retry for minutes. To send your key, learn \
         again with a --policy that has `{}` under `credentials`, and {service}.",
        advice.credential
    ))
}

fn refusal_notice(record: &Record, hints: &Hints) -> Option<String> {
    let (decision, code) = record.problem()?;
    let only_counts_repeats = record.count.is_some();
    if only_counts_repeats {
        return None;
    }

    let verb = decision.name();
    let subject = record.subject_in_words();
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
