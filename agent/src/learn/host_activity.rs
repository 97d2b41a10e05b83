//! Collects what a learning run's log says about one host.

use std::collections::{BTreeMap, BTreeSet};

use super::discovered_hosts::DiscoveredHost;
use crate::{
    audit::{Decision, Record, RecordKind},
    error::ErrorCode,
    policy::spec::PresetSpec,
};

/// What each path is charged against the budget for paths, on top of its text.
const PATH_OVERHEAD_BYTES: usize = 64;

/// What the log says about one discovered host.
pub struct HostActivity {
    pub host: DiscoveredHost,
    /// The paths of the requests that were allowed.
    pub paths_by_method: BTreeMap<String, BTreeSet<String>>,
    /// The first credential header that Postern removed from a request.
    pub stripped_header: Option<String>,
    pub preset: Option<PresetSpec>,
    pub has_request: bool,
    /// The host resolved to an address that a run may reach.
    pub is_reachable: bool,
}

impl HostActivity {
    pub fn new(host: DiscoveredHost) -> Self {
        Self {
            host,
            paths_by_method: BTreeMap::new(),
            stripped_header: None,
            preset: None,
            has_request: false,
            is_reachable: false,
        }
    }

    pub fn observe(&mut self, record: &Record, path_budget: &mut usize) {
        match record.event {
            RecordKind::Request => {
                self.has_request = true;
                if record.decision == Some(Decision::Allowed) {
                    self.remember_path(record, path_budget);
                }
            }
            RecordKind::Stripped if self.stripped_header.is_none() => {
                self.stripped_header = record.target.as_deref().map(Into::into);
            }
            RecordKind::Outcome => {
                let has_no_address = matches!(
                    record.code,
                    Some(ErrorCode::AddressRefused | ErrorCode::DnsFailed)
                );
                self.is_reachable |= !has_no_address;
            }
            _ => {}
        }
    }

    fn remember_path(&mut self, record: &Record, path_budget: &mut usize) {
        let Some(method) = &record.method else {
            return;
        };
        let Ok(path) = record.path_as_sent() else {
            return;
        };
        let cost = method.len() + path.len() + PATH_OVERHEAD_BYTES;
        if cost > *path_budget {
            return;
        }
        let paths = self.paths_by_method.entry(method.to_string()).or_default();
        if paths.insert(path.into()) {
            *path_budget -= cost;
        }
    }
}
