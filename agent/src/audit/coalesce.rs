//! Keeping a flood of refusals from filling the disk, without losing count of them.

use std::{collections::HashMap, mem};

use super::record::{Decision, Record};

/// How many copies of one refusal are written in full in an interval. An ordinary client's retries
/// stay below this.
const MAX_IDENTICAL_PER_INTERVAL: u64 = 10;
/// Past this many different refusals in an interval, refusals are told apart only by their code.
const MAX_DISTINCT_PER_INTERVAL: usize = 100;

/// The refusals of the current interval, counted so that repeats can share one record.
#[derive(Default)]
pub struct Coalescer {
    /// By the refusal's record, as JSON.
    tallies: HashMap<Vec<u8>, Tally>,
}

/// How often one refusal has happened.
#[derive(Default)]
pub struct Tally {
    written: u64,
    last_written_id: u64,
    /// Repeats that no record counts yet.
    suppressed: u64,
}

impl Tally {
    pub fn written_as(&mut self, id: u64) {
        self.written += 1;
        self.last_written_id = id;
    }
}

/// What the log is to do with a record.
pub enum Admission<'a> {
    Write,
    /// Write the record, and then tell the tally its id.
    WriteAndTally(&'a mut Tally),
    /// Write nothing. The record is counted as a repeat of the record with this id.
    CountedUnder(u64),
}

impl Coalescer {
    pub fn admit(&mut self, record: &Record) -> Admission<'_> {
        if !can_flood(record) {
            return Admission::Write;
        }
        let Ok(key) = self.key_of(record) else {
            return Admission::Write;
        };
        let tally = self.tallies.entry(key).or_default();
        if tally.written < MAX_IDENTICAL_PER_INTERVAL {
            return Admission::WriteAndTally(tally);
        }
        tally.suppressed += record.event_count();
        Admission::CountedUnder(tally.last_written_id)
    }

    fn key_of(&self, record: &Record) -> serde_json::Result<Vec<u8>> {
        let exact = serde_json::to_vec(&Record {
            count: None,
            ..record.clone()
        })?;
        if self.tallies.len() < MAX_DISTINCT_PER_INTERVAL || self.tallies.contains_key(&exact) {
            return Ok(exact);
        }
        serde_json::to_vec(&Record {
            event: record.event,
            decision: record.decision,
            code: record.code,
            quiet: record.quiet,
            detail: Some("various".into()),
            ..Record::default()
        })
    }

    /// Whether [`Self::flush`] has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.tallies.is_empty()
    }

    /// Gives up the repeats that no record counts yet, and returns how many they are.
    pub fn take_uncounted(&mut self) -> u64 {
        let tallies = self.tallies.values_mut();
        tallies.map(|tally| mem::take(&mut tally.suppressed)).sum()
    }

    /// Ends the interval. `write` gets one record for each refusal with suppressed repeats. If
    /// `write` returns false, that count is kept for the next interval.
    pub fn flush(&mut self, mut write: impl FnMut(&Record) -> bool) {
        // A flood that goes on stays suppressed, and costs one line an interval.
        self.tallies.retain(|_, tally| tally.suppressed > 0);
        for (key, tally) in &mut self.tallies {
            let Ok(refusal) = serde_json::from_slice(key) else {
                continue;
            };
            let summary = Record {
                repeats: Some(tally.last_written_id),
                count: Some(tally.suppressed),
                ..refusal
            };
            if write(&summary) {
                tally.suppressed = 0;
            }
        }
    }
}

/// Whether `record` is a refusal or a failure that belongs to no allowed request.
fn can_flood(record: &Record) -> bool {
    record.request.is_none() && !matches!(record.decision, None | Some(Decision::Allowed))
}
