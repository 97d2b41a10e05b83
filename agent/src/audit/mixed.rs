//! Picking one run's log out of a copy that has other lines too, such as the daemon's output.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    io::{self, Cursor, Read},
    mem,
};

use memchr::memmem;

use super::{
    chain,
    head::{Head, LINE_START},
    read::Lines,
    record::LogName,
};
use crate::text::Name;

/// The error of a read from a copy that does not hold exactly one log of the run.
#[derive(Debug, thiserror::Error)]
pub enum NotOneLog {
    #[error("the file has no record of the run `{0}`, as UTF-8 with one record on each line")]
    Missing(String),
    #[error(
        "the file has no record of the run `{run}`, but has a run with that id in another \
         workspace: add --workspace {workspace}"
    )]
    InOtherWorkspace { run: String, workspace: Name },
    #[error(
        "the file has more than one first record of a run `{0}`: if the id was used again or on \
         another node, give a copy of only one log"
    )]
    Several(String),
}

/// A reader of the lines of one run. It drops what log collectors put around a line, such as a
/// timestamp or a carriage return, and a line that one of them delivered twice.
pub struct OneRun<R> {
    lines: Lines<R>,
    run: LogName,
    /// The workspace of the first other run that has the same id.
    namesake_workspace: Option<Name>,
    /// Whether the source may still grow, so that its last line may yet be completed.
    is_growing: bool,
    current: Cursor<Vec<u8>>,
    /// A hash of each line so far.
    picked: HashSet<u64>,
    hasher: RandomState,
    has_first_record: bool,
    has_skipped: bool,
    has_ended: bool,
}

impl<R: Read> OneRun<R> {
    pub fn new(source: R, run: &LogName, is_growing: bool) -> Self {
        Self {
            lines: Lines::new(source),
            run: run.clone(),
            namesake_workspace: None,
            is_growing,
            current: Cursor::default(),
            picked: HashSet::new(),
            hasher: RandomState::new(),
            has_first_record: false,
            has_skipped: false,
            has_ended: false,
        }
    }

    /// Empty at the end.
    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        if self.has_ended {
            return Ok(Vec::new());
        }
        while let Some(line) = self.lines.next_line()? {
            let Some((head, record)) = record_in(line) else {
                self.has_skipped = true;
                continue;
            };
            if head.run == self.run.as_str() && self.picked.insert(self.hasher.hash_one(record)) {
                if head.id == 1 && mem::replace(&mut self.has_first_record, true) {
                    return Err(io::Error::other(NotOneLog::Several(self.run.to_string())));
                }
                return Ok([record, b"\n"].concat());
            }
            self.has_skipped = true;
            if self.namesake_workspace.is_none() {
                self.namesake_workspace = workspace_of_namesake(&self.run, head);
            }
        }
        if self.is_growing {
            return Ok(Vec::new());
        }
        self.has_ended = true;
        let last =
            record_in(self.lines.partial()).filter(|(head, _)| head.run == self.run.as_str());
        match last.map(|(_, record)| record) {
            Some(repeat) if self.picked.contains(&self.hasher.hash_one(repeat)) => Ok(Vec::new()),
            Some(whole) if chain::split(whole).is_some() => Ok([whole, b"\n"].concat()),
            Some(cut_short) => Ok(cut_short.to_vec()),
            None if self.has_skipped && self.picked.is_empty() => {
                Err(io::Error::other(self.missing()))
            }
            None => Ok(Vec::new()),
        }
    }

    fn missing(&self) -> NotOneLog {
        let run = self.run.to_string();
        match self.namesake_workspace.clone() {
            Some(workspace) => NotOneLog::InOtherWorkspace { run, workspace },
            None => NotOneLog::Missing(run),
        }
    }
}

/// The workspace that `head` names, if its run has the id of `run`.
fn workspace_of_namesake(run: &LogName, head: Head) -> Option<Name> {
    let (workspace, id) = head.run.split_once('/')?;
    if id != run.run_id() {
        return None;
    }
    workspace.parse().ok()
}

/// The record in `line` and its head, without what is around it.
fn record_in(line: &[u8]) -> Option<(Head<'_>, &[u8])> {
    let start = memmem::find(line, LINE_START.as_bytes())?;
    let record = line[start..].trim_ascii_end();
    Some((Head::parse(record)?, record))
}

impl<R: Read> Read for OneRun<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.current.read(buffer)?;
        if length > 0 || buffer.is_empty() {
            return Ok(length);
        }
        self.current = Cursor::new(self.next_line()?);
        self.current.read(buffer)
    }
}
