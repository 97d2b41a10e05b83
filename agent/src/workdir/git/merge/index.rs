//! Merging the index, path by path. Postern writes the real index itself, from entries that it has
//! checked, so git cannot read it in another way.

use std::{collections::BTreeMap, io, time::SystemTime};

use super::pair::{Change, NewGitlinks, Pair, Phase, all_keys};
use crate::workdir::{
    folder::{Folder, busy, unusable},
    git::{
        format::index::{self, Index, IndexEntry, MAX_INDEX_BYTES},
        layout,
    },
};

pub const INDEX: &str = "index";

/// The entries of each path. A path with a merge conflict has several.
type Entries<'a> = BTreeMap<&'a [u8], &'a [IndexEntry<'a>]>;

/// An index file as it was read.
struct IndexFile {
    bytes: Option<Vec<u8>>,
    /// Git trusts an entry's cached `stat` only if it is older than this, so a copy keeps it.
    modified: SystemTime,
}

impl IndexFile {
    fn read(folder: &Folder) -> io::Result<Self> {
        let modified = match folder.status(INDEX)? {
            Some(status) => status.modified()?,
            None => SystemTime::now(),
        };
        let bytes = folder.read(INDEX, MAX_INDEX_BYTES)?;
        Ok(Self { bytes, modified })
    }

    fn parse(&self, id_length: usize) -> io::Result<Index<'_>> {
        let Some(bytes) = &self.bytes else {
            return Ok(Index::default());
        };
        Index::parse(bytes, id_length).ok_or_else(|| unusable("the index is damaged"))
    }

    /// Fails unless the file in `folder` is still this one.
    fn confirm(&self, folder: &Folder) -> io::Result<()> {
        let is_same = folder.read(INDEX, MAX_INDEX_BYTES)? == self.bytes;
        is_same.then_some(()).ok_or_else(busy)
    }
}

/// Gives the run the real index as it is.
pub fn seed(pair: &mut Pair) -> io::Result<()> {
    copy_inward(pair, &IndexFile::read(&pair.outside)?)
}

fn copy_inward(pair: &Pair, outside: &IndexFile) -> io::Result<()> {
    let Some(bytes) = &outside.bytes else {
        return Ok(());
    };
    let mut masked = None;
    if !pair.base.masks.files.is_empty() {
        let id_length = layout::id_length(&pair.path)?;
        let index = outside.parse(id_length)?;
        if !index.is_partial && index.entries.iter().any(|entry| is_masked(pair, entry)) {
            masked = Some(bytes_for_inside(pair, index.entries, id_length));
        }
    }
    let shown = masked.as_ref().unwrap_or(bytes);
    pair.inside.replace_dated(INDEX, shown, outside.modified)?;
    pair.base_folder.replace(INDEX, bytes)
}

pub fn merge(pair: &mut Pair) -> io::Result<()> {
    let id_length = layout::id_length(&pair.path)?;
    let base_file = IndexFile::read(&pair.base_folder)?;
    let outside_file = IndexFile::read(&pair.outside)?;
    let inside_file = IndexFile::read(&pair.inside)?;
    if inside_file.bytes.is_none() {
        return Ok(());
    }
    let base = base_file.parse(id_length)?;
    let outside = outside_file.parse(id_length)?;
    let inside = inside_file.parse(id_length)?;

    let has_outside_changed = outside.entries != base.entries;
    if inside.entries == base.entries {
        if has_outside_changed && pair.updates_inside() {
            let _lock = pair.inside.lock(INDEX)?;
            inside_file.confirm(&pair.inside)?;
            copy_inward(pair, &outside_file)?;
        }
        return Ok(());
    }
    if inside.is_partial || (has_outside_changed && (outside.is_partial || base.is_partial)) {
        return Err(unusable("a split or sparse index cannot be merged"));
    }

    let merged = merge_entries(pair, &base, &outside, &inside);
    let mut locks = Vec::new();
    let writes_outside = merged.outside != outside.entries;
    if writes_outside {
        locks.push(pair.outside.lock(INDEX)?);
        outside_file.confirm(&pair.outside)?;
    }
    let writes_inside = pair.updates_inside() && merged.inside != inside.entries;
    if writes_inside {
        locks.push(pair.inside.lock(INDEX)?);
        inside_file.confirm(&pair.inside)?;
    }
    let modified = outside_file.modified.min(inside_file.modified);
    if writes_outside {
        let bytes = index::to_bytes(&merged.outside, id_length);
        // The next run has to read this index, to find the submodules that it must protect.
        if bytes.len() as u64 > MAX_INDEX_BYTES {
            return Err(unusable("the index is too large"));
        }
        pair.outside.replace_dated(INDEX, &bytes, modified)?;
    }
    if writes_inside {
        let bytes = bytes_for_inside(pair, merged.inside, id_length);
        pair.inside.replace_dated(INDEX, &bytes, modified)?;
    }
    drop(locks);
    let base_bytes = index::to_bytes(&merged.base, id_length);
    pair.base_folder.replace(INDEX, &base_bytes)
}

/// What each index is to hold.
#[derive(Default)]
struct Merged<'a> {
    base: Vec<IndexEntry<'a>>,
    outside: Vec<IndexEntry<'a>>,
    inside: Vec<IndexEntry<'a>>,
}

fn merge_entries<'a>(
    pair: &mut Pair,
    base: &'a Index,
    outside: &'a Index,
    inside: &'a Index,
) -> Merged<'a> {
    let sides = [base, outside, inside].map(by_path);
    let mut merged = Merged::default();
    for path in all_keys(sides.each_ref()) {
        let entries_of = |side: &Entries<'a>| side.get(path).copied().unwrap_or_default();
        let [mut base, mut outside, mut inside] = sides.each_ref().map(entries_of);
        match Change::of(base, outside, inside) {
            Change::Agreed => base = outside,
            Change::Inside if may_stage(pair, inside, outside) => {
                outside = inside;
                base = inside;
            }
            Change::Inside if must_hold(pair, inside) => pair.base.holds_gitlinks = true,
            Change::Inside => {
                pair.drop_item(&format!("{} in the index", String::from_utf8_lossy(path)));
            }
            Change::Outside | Change::Conflict if pair.updates_inside() => {
                inside = outside;
                base = outside;
            }
            Change::Outside | Change::Conflict => {}
        }
        merged.base.extend_from_slice(base);
        merged.outside.extend_from_slice(outside);
        merged.inside.extend_from_slice(inside);
    }
    merged
}

fn by_path<'a>(index: &'a Index) -> Entries<'a> {
    let groups = index.entries.chunk_by(|one, next| one.name == next.name);
    groups.map(|group| (&*group[0].name, group)).collect()
}

/// A new gitlink waits until the repository at its path is disarmed for good.
fn may_stage(pair: &Pair, entries: &[IndexEntry], old: &[IndexEntry]) -> bool {
    let is_disarmed = pair.phase == Phase::Ended(NewGitlinks::Stage);
    let may_be_gitlink = is_disarmed || old.iter().any(IndexEntry::is_gitlink);
    entries
        .iter()
        .all(|entry| entry.is_well_formed() && (may_be_gitlink || !entry.is_gitlink()))
}

fn must_hold(pair: &Pair, entries: &[IndexEntry]) -> bool {
    pair.phase == Phase::Ended(NewGitlinks::Hold) && entries.iter().any(IndexEntry::is_gitlink)
}

fn is_masked(pair: &Pair, entry: &IndexEntry) -> bool {
    let files = &pair.base.masks.files;
    files.iter().any(|file| file == entry.path())
}

/// A masked file has another size inside, for which git would call it changed.
fn bytes_for_inside(pair: &Pair, mut entries: Vec<IndexEntry>, id_length: usize) -> Vec<u8> {
    for entry in &mut entries {
        if is_masked(pair, entry) {
            entry.forget_size();
        }
    }
    index::to_bytes(&entries, id_length)
}
