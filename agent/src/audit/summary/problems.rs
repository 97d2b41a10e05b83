//! The refusals and failures of a run that a person should hear about, grouped.

use serde::Serialize;

use crate::{
    audit::record::{Decision, Entry, Record, RecordKind},
    error::ErrorCode,
};

const MAX_GROUPS: usize = 200;

/// The refusals, or the failures, that have the same code and host.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub decision: Decision,
    pub code: ErrorCode,
    /// What the first of them asked for.
    pub subject: String,
    pub audit_id: u64,
    pub count: u64,
    /// Whether `postern allow` granted something on this host after the last of them.
    pub was_allowed_later: bool,
    /// The change that would allow the first of them. The log does not hold it.
    pub hint: Option<String>,
    #[serde(skip)]
    pub first: Record<'static>,
}

/// The groups so far, in the order in which they began.
#[derive(Default)]
pub(super) struct Problems {
    pub list: Vec<Problem>,
    pub omitted: u64,
}

impl Problem {
    fn is_grantable(&self) -> bool {
        matches!(
            self.code,
            ErrorCode::HostNotAllowed | ErrorCode::PortNotAllowed | ErrorCode::RequestNotAllowed
        )
    }

    pub fn is_about_a_name(&self) -> bool {
        self.first.event == RecordKind::Dns
    }
}

impl Problems {
    pub fn add(&mut self, entry: Entry) {
        let record = entry.record;
        if record.event == RecordKind::Operator && record.action.as_deref() == Some("allow") {
            for group in &mut self.list {
                group.was_allowed_later |= group.first.host == record.host && group.is_grantable();
            }
        }
        let Some((decision, code)) = record.problem() else {
            return;
        };
        // That is how every stream ends which is still open when the command does.
        if code == ErrorCode::RunEnded {
            return;
        }
        let count = record.event_count();
        let is_same = |group: &&mut Problem| {
            // Each closed port needs an entry of its own in the policy.
            let is_other_port =
                code == ErrorCode::IngressBlocked && group.first.target != record.target;
            group.code == code && group.first.host == record.host && !is_other_port
        };
        if let Some(group) = self.list.iter_mut().find(is_same) {
            group.count = group.count.saturating_add(count);
            group.was_allowed_later = false;
        } else if self.list.len() < MAX_GROUPS {
            self.list.push(Problem {
                decision,
                code,
                subject: record.subject_in_words(),
                audit_id: entry.id,
                count,
                was_allowed_later: false,
                hint: None,
                first: record,
            });
        } else {
            self.omitted = self.omitted.saturating_add(count);
        }
    }
}
