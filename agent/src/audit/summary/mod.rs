//! What happened in a run, in a few facts, read from its log. The log may be forged, so every list
//! is bounded and every total saturates.

mod problems;
mod pushes;

use std::{io, io::Read};

pub use problems::Problem;
use problems::Problems;
use pushes::Pushes;
pub use pushes::{PushResult, PushedRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    changed_files::ChangedFiles,
    read::Lines,
    receipt::{Opened, Receipt},
    record::{Entry, ModelUsage, Record, RecordKind},
};

/// The most items in each of a summary's lists.
const MAX_ITEMS: usize = 200;

/// The summary of one run. As JSON, it is the output of `postern audit summary --json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    /// `finished`, `revoked`, `expired` or `removed`. `None` while the run goes on.
    pub ending: Option<String>,
    pub pushes: Vec<PushedRef>,
    pub pull_requests: Vec<Opened>,
    pub merge_requests: Vec<Opened>,
    pub models: ModelTotals,
    /// What was refused or failed, without the quiet refusals.
    pub refusals: Vec<Problem>,
    /// How many refusals and failures found no room in `refusals`.
    pub omitted_refusals: u64,
    /// How many responses had a secret masked.
    pub redactions: u64,
    /// The client's own credential headers that Postern removed.
    pub stripped: Vec<StrippedHeader>,
    pub changed_files: ChangedFiles,
    /// The `about` of the log's first record.
    #[serde(skip)]
    pub start: Value,
}

/// The sum of a run's model calls.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelTotals {
    pub calls: u64,
    /// Cached tokens included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// In US dollars, for the calls that have a price.
    pub cost: f64,
    pub unpriced_calls: u64,
    pub estimated_calls: u64,
    /// The calls that the provider answered with 401 or 403.
    pub unauthorized_calls: u64,
}

/// A credential header that was removed from the requests to one host.
#[derive(Serialize)]
pub struct StrippedHeader {
    pub header: String,
    pub host: String,
}

impl RunSummary {
    pub fn read(log: impl Read) -> io::Result<Self> {
        let mut summary = Self::default();
        let mut pushes = Pushes::default();
        let mut problems = Problems::default();
        let mut lines = Lines::new(log);
        while let Some(line) = lines.next_line()? {
            // A line that is not a record is for `postern audit verify` to report.
            let Ok(entry) = serde_json::from_slice::<Entry>(line) else {
                continue;
            };
            summary.add(&entry.record);
            pushes.add(&entry);
            problems.add(entry);
        }
        summary.pushes = pushes.finish();
        summary.omitted_refusals = problems.omitted;
        summary.refusals = problems.list;
        Ok(summary)
    }

    fn add(&mut self, record: &Record) {
        match record.event {
            RecordKind::Start => self.start = record.about.clone().unwrap_or_default(),
            RecordKind::End => self.ending = record.action.as_deref().map(Into::into),
            RecordKind::Redaction => self.redactions += 1,
            RecordKind::Stripped => {
                let stripped = StrippedHeader {
                    header: record.target.as_deref().unwrap_or_default().into(),
                    host: record.host.as_deref().unwrap_or_default().into(),
                };
                push_if_room(&mut self.stripped, stripped);
            }
            RecordKind::Operator => {
                if let Some(files) = ChangedFiles::from_record(record) {
                    self.changed_files = files;
                }
            }
            RecordKind::Outcome => self.add_outcome(record),
            _ => {}
        }
    }

    fn add_outcome(&mut self, outcome: &Record) {
        if let Some(usage) = &outcome.usage {
            self.models.add(usage);
            let is_unauthorized = matches!(outcome.status, Some(401 | 403));
            self.models.unauthorized_calls += u64::from(is_unauthorized);
        }
        match outcome.about.as_ref().map(Receipt::deserialize) {
            Some(Ok(Receipt::PullRequest(opened))) => push_if_room(&mut self.pull_requests, opened),
            Some(Ok(Receipt::MergeRequest(opened))) => {
                push_if_room(&mut self.merge_requests, opened);
            }
            _ => {}
        }
    }
}

impl ModelTotals {
    fn add(&mut self, usage: &ModelUsage) {
        self.calls += 1;
        self.input_tokens = self.input_tokens.saturating_add(usage.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(usage.output_tokens);
        self.estimated_calls += u64::from(usage.estimated);
        match usage.cost {
            Some(cost) => self.cost += cost,
            None => self.unpriced_calls += 1,
        }
    }
}

fn push_if_room<T>(list: &mut Vec<T>, item: T) {
    if list.len() < MAX_ITEMS {
        list.push(item);
    }
}
