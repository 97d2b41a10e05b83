//! The files that a run changed and that other tools will execute, as its log records them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::{Record, RecordKind};
use crate::text::Name;

/// The `action` of the record that lists the files.
const ACTION: &str = "report changed files";
/// How many files one record lists. With the limit on each text, it stays below a line's limit.
const MAX_LISTED: usize = 50;
const MAX_KIND_CHARACTERS: usize = 100;

/// A file in the working directory that the run changed, and that another tool will execute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangedFile {
    /// From the working directory.
    pub path: String,
    /// What the file is, such as `CI workflow`.
    pub kind: String,
}

/// The first of a run's changed files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangedFiles {
    pub files: Vec<ChangedFile>,
    /// How many more there are.
    pub omitted: usize,
}

impl ChangedFiles {
    /// Keeps as much of `files` as a record may hold.
    pub fn new(files: &[ChangedFile]) -> Self {
        let shorten = |text: &str| Record::truncate_text(text.into()).into_owned();
        let listed = files.iter().take(MAX_LISTED).map(|file| ChangedFile {
            path: shorten(&file.path),
            kind: file.kind.chars().take(MAX_KIND_CHARACTERS).collect(),
        });
        Self {
            files: listed.collect(),
            omitted: files.len().saturating_sub(MAX_LISTED),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The list is the word of the operator who started the run, so it is an `operator` record.
    pub fn to_record(&self, operator: Option<&Name>) -> Record<'static> {
        let mut bounded = Self::new(&self.files);
        bounded.omitted = bounded.omitted.saturating_add(self.omitted);
        Record {
            operator: operator.cloned(),
            action: Some(ACTION.into()),
            about: serde_json::to_value(bounded).ok(),
            ..Record::new(RecordKind::Operator)
        }
    }

    pub(super) fn from_record(record: &Record) -> Option<Self> {
        if record.event != RecordKind::Operator || record.action.as_deref() != Some(ACTION) {
            return None;
        }
        Self::deserialize(record.about.as_ref()?).ok()
    }
}
