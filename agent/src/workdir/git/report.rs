//! What the git guard has to tell the user.

use std::collections::BTreeSet;

use crate::workdir::notice::list_of;

const MAX_ITEMS: usize = 1000;

/// Every item is already safe to print.
#[derive(Default)]
pub struct Report {
    /// Settings and files that stayed behind in a private copy.
    pub dropped: Items,
    /// Settings and files that were made harmless where they lay.
    pub disarmed: Items,
    /// Refs that hold the run's side of a conflict.
    pub rescued: Items,
    /// Remotes that the run added or pointed elsewhere.
    pub remotes: Items,
    /// Whole sentences.
    pub problems: Items,
}

/// A bounded set of texts.
#[derive(Default)]
pub struct Items(BTreeSet<String>);

impl Items {
    pub fn add(&mut self, item: String) {
        if self.0.len() < MAX_ITEMS {
            self.0.insert(item);
        }
    }
}

impl Report {
    pub fn absorb(&mut self, mut other: Self) {
        self.dropped.0.append(&mut other.dropped.0);
        self.disarmed.0.append(&mut other.disarmed.0);
        self.rescued.0.append(&mut other.rescued.0);
        self.remotes.0.append(&mut other.remotes.0);
        self.problems.0.append(&mut other.problems.0);
    }

    pub fn into_notices(self) -> Vec<String> {
        let lists = [
            (self.dropped, "these changes to git's files were not kept"),
            (
                self.disarmed,
                "these could make git run a program, and were moved to `NAME~disarmed`",
            ),
            (
                self.rescued,
                "a ref was moved both outside and in this run. The outside's stands, and the run's is \
                 saved as",
            ),
            (self.remotes, "the run set these git remotes"),
        ];
        let mut notices = Vec::new();
        for (Items(items), heading) in lists {
            if !items.is_empty() {
                notices.push(format!("{heading}: {}", list_of(&items)));
            }
        }
        notices.extend(self.problems.0.into_iter().take(5));
        notices
    }
}
