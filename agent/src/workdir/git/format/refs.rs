//! Reading and updating the refs of a git folder, loose and packed, under git's own locks.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind},
    path::Path,
};

use crate::{
    stamp::Stamp,
    workdir::{
        folder::{Folder, busy},
        tree,
    },
};

pub const HEAD: &str = "HEAD";
pub const PACKED_REFS: &str = "packed-refs";
const MAX_REF_BYTES: u64 = 4096;
const MAX_PACKED_BYTES: u64 = 256 << 20;
/// The file that keeps older versions of git from using a repository with a reftable.
const REFTABLE_STUB: &str = "refs/heads";
/// What `HEAD` holds when the refs are in a reftable.
const REFTABLE_HEAD: &str = "ref: refs/heads/.invalid";

/// Each ref's value, which is an object's id or `ref: NAME` unless the ref is damaged.
pub type Refs = BTreeMap<String, String>;

/// The refs of one git folder.
pub struct RefStore<'a> {
    folder: &'a Folder,
    packed: Refs,
    packed_stamp: Option<Stamp>,
}

impl<'a> RefStore<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self {
            folder,
            packed: Refs::new(),
            packed_stamp: None,
        }
    }

    /// Every ref, with `HEAD`.
    pub fn read_all(&mut self) -> io::Result<Refs> {
        // Git packs a ref before it removes the loose file, so this order misses none.
        let mut loose = Refs::new();
        for (path, stamp) in tree::list(self.folder, |path| path.starts_with("refs"))? {
            if let Some(name) = path.to_str()
                && (name == HEAD || is_ref_name(name))
                && name != REFTABLE_STUB
                && !stamp.is_folder()
                && let Some(value) = self.read_loose(name)?
            {
                loose.insert(name.into(), value);
            }
        }
        self.refresh_packed()?;
        let mut refs = self.packed.clone();
        refs.append(&mut loose);
        Ok(refs)
    }

    /// Sets or deletes a ref. It fails as busy if the ref no longer has the value `old`.
    pub fn update(
        &mut self,
        name: &str,
        old: Option<&String>,
        new: Option<&String>,
    ) -> io::Result<()> {
        let lock = self.folder.lock(name)?;
        let loose = self.read_loose(name)?;
        self.refresh_packed()?;
        if loose.as_ref().or(self.packed.get(name)) != old {
            return Err(busy());
        }
        if let Some(value) = new {
            self.folder.remove_if_empty(Path::new(name));
            return self.folder.replace(name, format!("{value}\n").as_bytes());
        }
        self.delete(name)?;
        drop(lock);
        // An empty folder would be in the way of a ref with its name.
        for root in ["", "logs"] {
            let parents = Path::new(name).ancestors().skip(1);
            for parent in parents.filter(|parent| parent.iter().count() > 2) {
                self.folder.remove_if_empty(&Path::new(root).join(parent));
            }
        }
        Ok(())
    }

    /// Removes the packed entry of each of `refs` that still has the given value.
    pub fn remove_from_packed(&mut self, refs: &Refs) -> io::Result<()> {
        let _lock = self.folder.lock(PACKED_REFS)?;
        self.refresh_packed()?;
        let mut names = BTreeSet::new();
        for (name, value) in refs {
            if let Some(packed) = self.packed.get(name)
                && self.read_loose(name)?.as_ref().unwrap_or(packed) == value
            {
                names.insert(name.as_str());
            }
        }
        self.rewrite_packed_without(&names)
    }

    /// The caller holds the lock on `packed-refs`.
    fn rewrite_packed_without(&self, names: &BTreeSet<&str>) -> io::Result<()> {
        if !names.iter().any(|name| self.packed.contains_key(*name)) {
            return Ok(());
        }
        let packed = self.folder.read(PACKED_REFS, MAX_PACKED_BYTES)?;
        let packed = without_refs(&packed.unwrap_or_default(), names);
        self.folder.replace(PACKED_REFS, &packed)
    }

    fn delete(&mut self, name: &str) -> io::Result<()> {
        let _lock = self.folder.lock(PACKED_REFS)?;
        self.refresh_packed()?;
        self.rewrite_packed_without(&BTreeSet::from([name]))?;
        self.folder.remove(name)
    }

    fn read_loose(&self, name: &str) -> io::Result<Option<String>> {
        match self.folder.read(name, MAX_REF_BYTES) {
            Ok(bytes) => Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim_end().into())),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                let is_folder = self.folder.subfolder(name).is_ok();
                Ok((!is_folder).then(|| "damaged".into()))
            }
            Err(error) => Err(error),
        }
    }

    fn refresh_packed(&mut self) -> io::Result<()> {
        let stamp = self.folder.status(PACKED_REFS)?.as_ref().map(Stamp::of);
        if stamp == self.packed_stamp {
            return Ok(());
        }
        let bytes = self.folder.read(PACKED_REFS, MAX_PACKED_BYTES)?;
        self.packed.clear();
        for line in bytes.unwrap_or_default().split(|byte| *byte == b'\n') {
            if let Some((id, name)) = packed_ref(line) {
                self.packed.insert(name.into(), id.into());
            }
        }
        self.packed_stamp = stamp;
        Ok(())
    }
}

fn packed_ref(line: &[u8]) -> Option<(&str, &str)> {
    let (id, name) = str::from_utf8(line).ok()?.split_once(' ')?;
    (is_object_id(id) && is_ref_name(name)).then_some((id, name))
}

/// A line that starts with `^` belongs to the tag before it.
fn without_refs(packed: &[u8], names: &BTreeSet<&str>) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut is_deleted = false;
    for line in packed.split_inclusive(|byte| *byte == b'\n') {
        if !line.starts_with(b"^") {
            let found = packed_ref(line.trim_ascii_end());
            is_deleted = found.is_some_and(|(_, name)| names.contains(name));
        }
        if !is_deleted {
            kept.extend_from_slice(line);
        }
    }
    kept
}

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The rules of `git check-ref-format`, for a name under `refs/`.
pub fn is_ref_name(name: &str) -> bool {
    let is_component =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    let is_forbidden = |letter: char| letter.is_ascii_control() || " ~^:?*[\\".contains(letter);
    name.starts_with("refs/")
        && name.split('/').all(is_component)
        && !name.contains(is_forbidden)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}

/// With any other value in `HEAD`, git would pass over the repository and look for another.
pub fn is_ref_value(value: &str) -> bool {
    let is_symbolic = value.strip_prefix("ref: ").is_some_and(is_ref_name);
    is_symbolic || is_object_id(value) || value == REFTABLE_HEAD
}
