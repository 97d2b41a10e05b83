//! Which runs this process has.

use std::{collections::BTreeMap, ptr, sync::Arc};

use parking_lot::Mutex;

use super::{run::Run, state::RunState, storage::Persistence, unreadable::UnreadableRuns};
use crate::text::Name;

/// The runs of a node. A run is listed for as long as its cgroup is locked, or its container exists.
///
/// Its mutexes are never held while a run is used.
#[derive(Default)]
pub struct Registry {
    listed: Mutex<Vec<Arc<Run>>>,
    /// Those of the listed runs that have a cgroup.
    by_cgroup_id: Mutex<BTreeMap<u64, Arc<Run>>>,
    /// Pods' runs from before the machine restarted, which have no cgroup yet.
    dormant: Mutex<BTreeMap<Name, RunState>>,
    pub unreadable: UnreadableRuns,
}

impl Registry {
    pub fn all(&self) -> Vec<Arc<Run>> {
        self.listed.lock().clone()
    }

    /// All runs but the canary.
    pub fn durable(&self) -> Vec<Arc<Run>> {
        let mut runs = self.all();
        runs.retain(|run| run.persistence == Persistence::Durable);
        runs
    }

    /// The durable runs of `workspace`, which leaves out the canary.
    pub fn in_workspace(&self, workspace: &Name) -> Vec<Arc<Run>> {
        self.listed
            .lock()
            .iter()
            .filter(|run| run.workspace == *workspace && run.persistence == Persistence::Durable)
            .cloned()
            .collect()
    }

    pub(super) fn get(&self, cgroup_id: u64) -> Option<Arc<Run>> {
        self.by_cgroup_id.lock().get(&cgroup_id).cloned()
    }

    pub(super) fn insert(&self, run: &Arc<Run>) {
        self.listed.lock().push(run.clone());
        if let Some(cgroup) = run.cgroup() {
            self.add_cgroup(cgroup.id, run);
        }
    }

    pub(super) fn remove(&self, run: &Run) {
        let is_another = |other: &Arc<Run>| !ptr::eq(&**other, run);
        self.listed.lock().retain(is_another);
        self.by_cgroup_id
            .lock()
            .retain(|_, other| is_another(other));
    }

    pub(super) fn add_cgroup(&self, cgroup_id: u64, run: &Arc<Run>) {
        self.by_cgroup_id.lock().insert(cgroup_id, run.clone());
    }

    pub(super) fn remove_cgroup(&self, cgroup_id: u64) {
        self.by_cgroup_id.lock().remove(&cgroup_id);
    }

    pub fn is_dormant(&self, id: &Name) -> bool {
        self.dormant.lock().contains_key(id)
    }

    pub(super) fn dormant(&self) -> Vec<RunState> {
        self.dormant.lock().values().cloned().collect()
    }

    /// Replaces any dormant run with the same id, which is its pod's uid.
    pub(super) fn add_dormant(&self, state: RunState) {
        self.dormant.lock().insert(state.id.clone(), state);
    }

    pub(super) fn take_dormant(&self, id: &Name) -> Option<RunState> {
        self.dormant.lock().remove(id)
    }

    pub(super) fn take_dormant_if(&self, matches: impl Fn(&Name) -> bool) -> Vec<RunState> {
        let mut dormant = self.dormant.lock();
        let taken = dormant.extract_if(.., |id, _| matches(id));
        taken.map(|(_, state)| state).collect()
    }
}
