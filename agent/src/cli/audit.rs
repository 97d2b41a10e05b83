//! `postern audit`: lists, shows, verifies, summarises and reports on audit logs.

mod filter;

use std::{
    fs, io,
    io::{BufWriter, Read, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use filter::Filter;

use super::{
    arguments::FormatArguments,
    client::Client,
    exit_status::SUCCESS,
    log_store::{LogStore, open_file},
    output::{print_json, print_line, print_notice},
    run_ids::run_of_container,
    summary::{read_summary, summary_lines},
};
use crate::{
    audit::{self, Entry, Lines, LogName, PublicKey, RecordKind, Verification},
    config::Config,
    text::{Name, Printable, printable_json},
};

/// The exit status for a log that was tampered with, or has a line that is not a record.
const DAMAGED: u8 = 1;
/// The exit status for a log that is intact as far as it goes, but has no seal.
const UNSEALED: u8 = 3;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// The subcommands of `postern audit`.
#[derive(Subcommand)]
pub enum Command {
    /// List the logs in the state folder
    List {
        /// The workspace whose logs to list [default: `default`, or your own without sudo]
        #[arg(long)]
        workspace: Option<Name>,
        #[command(flatten)]
        format: FormatArguments,
    },
    /// Print a log's records
    Show(ShowArguments),
    /// Check a log (exit 0 sealed and intact, 1 tampered, 3 intact but unsealed)
    Verify(VerifyArguments),
    /// Say what a run pushed, opened, spent, changed and was refused
    Summary {
        #[command(flatten)]
        log: LogArguments,
        #[command(flatten)]
        format: FormatArguments,
    },
    /// Write one self-contained HTML page about a run
    Report(ReportArguments),
}

/// The arguments of `postern audit show`.
#[derive(Args)]
pub struct ShowArguments {
    #[command(flatten)]
    log: LogArguments,
    #[command(flatten)]
    filter: Filter,
    /// Wait for more records, until the log is sealed
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    format: FormatArguments,
}

/// The arguments of `postern audit verify`.
#[derive(Args)]
pub struct VerifyArguments {
    #[command(flatten)]
    log: LogArguments,
    #[command(flatten)]
    evidence: EvidenceArguments,
    #[command(flatten)]
    format: FormatArguments,
}

/// The arguments of `postern audit report`.
#[derive(Args)]
pub struct ReportArguments {
    #[command(flatten)]
    log: LogArguments,
    #[command(flatten)]
    evidence: EvidenceArguments,
    /// Where to write the page [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// The arguments that choose one log.
#[derive(Args)]
pub struct LogArguments {
    /// The run's id, or its container's id or name
    id: Name,
    /// The run's workspace [default: `default`, or your own without sudo]
    #[arg(long)]
    workspace: Option<Name>,
    /// Read this copy of the run's log, in place of the one in the state folder
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
}

/// The flags that give what a log is verified against.
#[derive(Args)]
struct EvidenceArguments {
    /// The node's public key [default: audit.pub in the state folder]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Checkpoints that were copied off the node, which show whether the log's end was cut off
    #[arg(long, value_name = "FILE")]
    checkpoints: Option<PathBuf>,
}

impl Command {
    fn log_mut(&mut self) -> Option<&mut LogArguments> {
        match self {
            Self::List { .. } => None,
            Self::Show(ShowArguments { log, .. })
            | Self::Verify(VerifyArguments { log, .. })
            | Self::Summary { log, .. }
            | Self::Report(ReportArguments { log, .. }) => Some(log),
        }
    }
}

impl LogArguments {
    /// If no log has the id, and a container has, replaces it with the id of that container's run.
    fn resolve_container(&mut self, config: &Config) -> Result<()> {
        if self.file.is_none()
            && self.store(false, config)?.open(&self.id).is_err()
            && let Some(id) = run_of_container(&Client::new(config), &self.id)?
        {
            self.id = id;
        }
        Ok(())
    }

    /// A copy of the log needs no daemon, unless the node's key has to come from there.
    fn store<'a>(&self, needs_key: bool, config: &'a Config) -> Result<LogStore<'a>> {
        let workspace = self.workspace.as_ref();
        if self.file.is_some() && !needs_key {
            return Ok(LogStore::in_folder(workspace, config));
        }
        LogStore::find(workspace, config)
    }

    fn open(&self, store: &LogStore) -> Result<Box<dyn Read>> {
        match &self.file {
            Some(file) => open_file(file),
            None => store.open(&self.id),
        }
    }

    fn name(&self, store: &LogStore) -> LogName {
        LogName::new(store.workspace(), &self.id)
    }

    fn verify(&self, evidence: &EvidenceArguments, store: &LogStore) -> Result<Verification> {
        let log = self.open(store)?;
        let key = match &evidence.key {
            Some(path) => PublicKey::read(path)?,
            None => store.public_key()?,
        };
        let checkpoints = match &evidence.checkpoints {
            Some(path) => open_file(path)?,
            None => Box::new(io::empty()),
        };
        audit::verify(log, &self.name(store), &key, checkpoints).context("cannot read the log")
    }
}

/// Returns the exit status.
pub fn audit(mut command: Command, config: &Config) -> Result<u8> {
    if let Some(log) = command.log_mut() {
        log.resolve_container(config)?;
    }
    match command {
        Command::List { workspace, format } => list(workspace.as_ref(), &format, config),
        Command::Show(arguments) => show(&arguments, config),
        Command::Verify(arguments) => verify(&arguments, config),
        Command::Summary { log, format } => summary(&log, &format, config),
        Command::Report(arguments) => report(&arguments, config),
    }
}

fn list(workspace: Option<&Name>, format: &FormatArguments, config: &Config) -> Result<u8> {
    let ids = LogStore::find(workspace, config)?.ids()?;
    if format.json {
        print_json(&ids)?;
    } else {
        for id in ids {
            print_line(id)?;
        }
    }
    Ok(SUCCESS)
}

fn show(arguments: &ShowArguments, config: &Config) -> Result<u8> {
    let store = arguments.log.store(false, config)?;
    let mut lines = Lines::new(arguments.log.open(&store)?);
    let mut out = BufWriter::new(io::stdout().lock());
    let mut line_number = 0;
    let mut status = SUCCESS;
    let mut is_sealed = false;
    loop {
        while let Some(line) = lines.next_line()? {
            line_number += 1;
            let Ok(entry) = serde_json::from_slice::<Entry>(line) else {
                print_notice(&format!(
                    "line {line_number} is not a record: run `postern audit verify`"
                ));
                status = DAMAGED;
                continue;
            };
            is_sealed |= entry.record.event == RecordKind::Seal;
            if !arguments.filter.matches(&entry) {
                continue;
            }
            if arguments.format.json {
                let json = String::from_utf8_lossy(line);
                writeln!(out, "{}", printable_json(json.trim_end()))?;
            } else {
                writeln!(out, "{entry}")?;
            }
        }
        out.flush()?;
        if !arguments.follow || is_sealed {
            return Ok(status);
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

fn verify(arguments: &VerifyArguments, config: &Config) -> Result<u8> {
    let needs_key = arguments.evidence.key.is_none();
    let store = arguments.log.store(needs_key, config)?;
    let verification = arguments.log.verify(&arguments.evidence, &store)?;
    if arguments.format.json {
        print_json(&verification)?;
    } else {
        print_line(&verification)?;
    }
    Ok(match verification {
        Verification::Sealed { .. } => SUCCESS,
        Verification::Tampered { .. } => DAMAGED,
        Verification::Unsealed { .. } => UNSEALED,
    })
}

fn summary(log: &LogArguments, format: &FormatArguments, config: &Config) -> Result<u8> {
    let store = log.store(false, config)?;
    let summary = read_summary(log.open(&store)?)?;
    if format.json {
        print_json(&summary)?;
        return Ok(SUCCESS);
    }
    let lines = summary_lines(&summary);
    if lines.is_empty() {
        print_line("there is nothing to report")?;
    }
    for line in lines {
        print_line(Printable(&line))?;
    }
    Ok(SUCCESS)
}

fn report(arguments: &ReportArguments, config: &Config) -> Result<u8> {
    let needs_key = arguments.evidence.key.is_none();
    let store = arguments.log.store(needs_key, config)?;
    let log = arguments.log.open(&store)?;
    let verification = arguments.log.verify(&arguments.evidence, &store)?;
    let page = audit::report(log, &arguments.log.name(&store), &verification)?;
    match &arguments.output {
        Some(path) => {
            fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
        }
        None => io::stdout().write_all(page.as_bytes())?,
    }
    Ok(SUCCESS)
}
