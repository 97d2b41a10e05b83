//! `postern audit`: reading, searching, verifying and reporting on audit logs.

mod export;
mod filter;
mod fleet;
mod list;
mod node_log;
mod one_log;
mod period;
mod report;
mod search;
mod selection;
mod show;
mod source;
mod table;
mod verify;

use std::io;

use anyhow::{Error, Result};
use clap::Subcommand;
use one_log::LogArguments;
use source::SourceArguments;

use super::{
    arguments::FormatArguments,
    exit_status::{DAMAGED, SUCCESS},
    log_store::LogStore,
    output::{print_json, print_line, print_notice},
    summary::{read_summary, summary_lines},
};
use crate::{audit::NotOneLog, config::Config, text::Printable};

/// The subcommands of `postern audit`.
#[derive(Subcommand)]
pub enum Command {
    /// List the logs, each with its time, its pod or command, and its refusals
    List(list::Arguments),
    /// Print a log's records
    Show(show::Arguments),
    /// Find records across runs, or total their bytes, tokens and cost
    Search(Box<search::Arguments>),
    /// Check a log, or all (exit 0 sealed and intact, 1 tampered, 2 unreadable, 3 intact but unsealed)
    Verify(verify::Arguments),
    /// Say what a run pushed, opened, spent, changed and was refused
    Summary {
        #[command(flatten)]
        log: LogArguments,
        #[command(flatten)]
        format: FormatArguments,
    },
    /// Write one self-contained HTML page about a run, or about all
    Report(Box<report::Arguments>),
    /// Print the public key that verifies this node's logs, or every key in an archive
    Key(SourceArguments),
    /// Send what is new to the configuration's archive and collector, as the daemon does
    Export,
}

/// Returns the exit status.
pub fn audit(command: Command, config: &Config) -> Result<u8> {
    let result = run(command, config);
    let read_error = result.as_ref().err().and_then(Error::downcast_ref);
    match read_error.and_then(io::Error::get_ref) {
        // A copy that is not the run's log is a finding, as a damaged one is.
        Some(cause) if cause.is::<NotOneLog>() => {
            print_notice(&cause.to_string());
            Ok(DAMAGED)
        }
        _ => result,
    }
}

fn run(command: Command, config: &Config) -> Result<u8> {
    match command {
        Command::Show(arguments) => return show::show(&arguments, config),
        Command::Search(arguments) => return search::search(&arguments, config),
        Command::Verify(arguments) => return verify::verify(&arguments, config),
        Command::List(arguments) => list::list(&arguments, config)?,
        Command::Summary { log, format } => summary(&log, &format, config)?,
        Command::Report(arguments) => report::report(&arguments, config)?,
        Command::Key(source) => key(&source, config)?,
        Command::Export => export::export(config)?,
    }
    Ok(SUCCESS)
}

fn summary(log: &LogArguments, format: &FormatArguments, config: &Config) -> Result<()> {
    let summary = read_summary(log.find(config)?.open()?)?;
    if format.json {
        return print_json(&summary);
    }
    let lines = summary_lines(&summary);
    if lines.is_empty() {
        print_line("there is nothing to report")?;
    }
    lines
        .iter()
        .try_for_each(|line| print_line(Printable(line)))
}

fn key(source: &SourceArguments, config: &Config) -> Result<()> {
    let Some(archive) = source.archive(config)? else {
        let key = LogStore::find(source.workspace.as_ref(), config)?.public_key()?;
        return print_line(key.to_pem().trim_end());
    };
    for (node, key) in archive.keys()? {
        print_line(key.to_labelled_pem(&node).trim_end())?;
    }
    Ok(())
}
