//! The secrets that a caller brings for one run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// The values of a run's `caller` secrets, by name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallerSecrets(
    #[schemars(with = "BTreeMap<String, String>")] BTreeMap<String, Zeroizing<String>>,
);

impl CallerSecrets {
    pub fn insert(&mut self, name: impl Into<String>, value: Zeroizing<String>) {
        self.0.insert(name.into(), value);
    }

    /// Adds the secrets of `newer`, which replace those of the same name.
    pub fn extend(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each secret's name, with the length of its value.
    pub fn lengths(&self) -> impl Iterator<Item = (&str, usize)> {
        let entries = self.0.iter();
        entries.map(|(name, value)| (name.as_str(), value.len()))
    }

    /// Keeps the secrets whose names `is_wanted` accepts.
    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_wanted(name));
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.as_str())
    }
}
