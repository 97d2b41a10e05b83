//! The refs that a run pushed, each with the origin's answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    audit::{
        receipt::{PushReport, Receipt},
        record::{Decision, Entry, Record, RecordKind},
    },
    protocols::git::push::{Push, RefUpdate},
};

const MAX_REFS: usize = 200;
/// The most pushes that may wait for their outcome at once.
const MAX_IN_FLIGHT: usize = 1024;

/// One ref of one repository, as the run last left it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PushedRef {
    /// Such as `github.com/acme/site`.
    pub repository: String,
    #[serde(rename = "ref")]
    pub name: String,
    /// The new object id. `None` for a deletion.
    pub commit: Option<String>,
    pub result: PushResult,
}

/// What the origin said of one ref.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PushResult {
    Accepted,
    Rejected,
    /// The push was allowed, and the log holds no answer for this ref.
    Unconfirmed,
}

/// The pushes so far.
#[derive(Default)]
pub(super) struct Pushes {
    /// By the id of the request's record.
    in_flight: BTreeMap<u64, SentPush>,
    refs: Vec<PushedRef>,
}

/// A push that the policy allowed.
struct SentPush {
    repository: String,
    updates: Vec<RefUpdate>,
}

impl Pushes {
    pub fn add(&mut self, entry: &Entry) {
        let record = &entry.record;
        match record.event {
            RecordKind::Request if self.in_flight.len() < MAX_IN_FLIGHT => {
                if let Some(push) = SentPush::from_record(record) {
                    self.in_flight.insert(entry.id, push);
                }
            }
            RecordKind::Outcome => {
                if let Some(push) = record.request.and_then(|id| self.in_flight.remove(&id)) {
                    self.settle(push, Some(record));
                }
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Vec<PushedRef> {
        for push in std::mem::take(&mut self.in_flight).into_values() {
            self.settle(push, None);
        }
        self.refs
    }

    fn settle(&mut self, push: SentPush, outcome: Option<&Record>) {
        let about = outcome.and_then(|outcome| outcome.about.as_ref());
        let report = match about.map(Receipt::deserialize) {
            Some(Ok(Receipt::Push(report))) => report,
            _ => PushReport::default(),
        };
        let status = outcome.and_then(|outcome| outcome.status);
        let is_turned_away = matches!(status, Some(300..500));
        for update in push.updates {
            let result = if report.accepted.contains(&update.name) {
                PushResult::Accepted
            } else if report.rejected.contains(&update.name) || is_turned_away {
                PushResult::Rejected
            } else {
                PushResult::Unconfirmed
            };
            self.insert(PushedRef {
                repository: push.repository.clone(),
                commit: (!update.is_deletion()).then_some(update.new),
                name: update.name,
                result,
            });
        }
    }

    /// An accepted push makes every earlier one of its ref history. Any other leaves the last
    /// accepted push standing.
    fn insert(&mut self, pushed: PushedRef) {
        self.refs.retain(|earlier| {
            let is_same_ref =
                earlier.repository == pushed.repository && earlier.name == pushed.name;
            let is_superseded =
                pushed.result == PushResult::Accepted || earlier.result == pushed.result;
            !(is_same_ref && is_superseded)
        });
        if self.refs.len() < MAX_REFS {
            self.refs.push(pushed);
        }
    }
}

impl SentPush {
    fn from_record(record: &Record) -> Option<Self> {
        if record.decision != Some(Decision::Allowed) {
            return None;
        }
        let push = Push::deserialize(record.about.as_ref()?.get("push")?).ok()?;
        let path = record.path.as_deref()?.strip_suffix("/git-receive-pack")?;
        let path = path.strip_suffix(".git").unwrap_or(path);
        Some(Self {
            repository: format!("{}{path}", record.host.as_deref()?),
            updates: push.refs,
        })
    }
}
