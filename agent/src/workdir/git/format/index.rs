//! Reading and writing git's index, as `gitformat-index(5)` describes it.

use std::{borrow::Cow, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use aws_lc_rs::digest;

pub const MAX_INDEX_BYTES: u64 = 512 << 20;
const SIGNATURE: &[u8] = b"DIRC";

// An entry starts with ten 32-bit numbers from `stat`.
const STAT_BYTES: usize = 40;
const MODE_OFFSET: usize = 24;
const SIZE_OFFSET: usize = 36;

const EXTENDED_FLAG: u16 = 0x4000;
const KNOWN_EXTENDED_FLAGS: u16 = 0x6000;
const NAME_LENGTH_MASK: u16 = 0x0fff;

const GITLINK_MODE: u32 = 0o160_000;
const FILE_AND_LINK_MODES: [u32; 3] = [0o100_644, 0o100_755, 0o120_000];

/// The entries of an index. Its extensions are caches, and are left out.
#[derive(Default)]
pub struct Index<'a> {
    pub entries: Vec<IndexEntry<'a>>,
    /// Git could see other entries than these, because the index is split or sparse.
    pub is_partial: bool,
    /// The index has a table of offsets, from which git could read other entries than these.
    pub has_offsets: bool,
}

/// One path at one stage of a merge. Two entries are equal whatever their cached `stat` says.
#[derive(Clone)]
pub struct IndexEntry<'a> {
    pub name: Cow<'a, [u8]>,
    pub object_id: &'a [u8],
    stat: [u8; STAT_BYTES],
    /// The stage, and the "assume unchanged" bit.
    flags: u16,
    /// The "skip worktree" and "intent to add" bits.
    extended_flags: u16,
}

impl<'a> Index<'a> {
    pub fn parse(bytes: &'a [u8], id_length: usize) -> Option<Self> {
        let body = bytes.get(..bytes.len().checked_sub(id_length)?)?;
        let mut reader = Reader(body.strip_prefix(SIGNATURE)?);
        let version = reader.u32().filter(|version| (2..=4).contains(version))?;
        let mut index = Self::default();
        let mut name_bytes = 0;
        for _ in 0..reader.u32()? {
            let previous = index.entries.last().map_or(&[][..], |entry| &entry.name);
            let entry = reader.entry(version, id_length, previous)?;
            // Version 4 compresses the names.
            name_bytes += entry.name.len() as u64;
            if name_bytes > MAX_INDEX_BYTES {
                return None;
            }
            index.entries.push(entry);
        }
        while !reader.0.is_empty() {
            let is_optional = reader.take(4)?.first()?.is_ascii_uppercase();
            index.is_partial |= !is_optional;
            let length = reader.u32()?;
            reader.take(length as usize)?;
        }
        // Git looks for this extension at a fixed distance from the end, even inside another.
        let start = body.len().saturating_sub(12 + id_length);
        index.has_offsets = body[start..].starts_with(b"EOIE");
        Some(index)
    }
}

/// Writes an index with no extensions. The entries are in order.
pub fn to_bytes(entries: &[IndexEntry], id_length: usize) -> Vec<u8> {
    let is_extended = entries.iter().any(|entry| entry.extended_flags != 0);
    let version: u32 = if is_extended { 3 } else { 2 };
    let mut bytes = SIGNATURE.to_vec();
    bytes.extend(version.to_be_bytes());
    bytes.extend((entries.len() as u32).to_be_bytes());
    for entry in entries {
        entry.write(&mut bytes);
    }
    let checksum = hash(&bytes, id_length);
    bytes.extend(checksum.as_ref());
    bytes
}

/// The repository's hash function, which the length of its ids gives away.
fn hash(bytes: &[u8], id_length: usize) -> digest::Digest {
    match id_length {
        digest::SHA256_OUTPUT_LEN => digest::digest(&digest::SHA256, bytes),
        _ => digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bytes),
    }
}

impl IndexEntry<'_> {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.name))
    }

    /// A gitlink marks a submodule. `git status` runs git in the repository at its path.
    pub fn is_gitlink(&self) -> bool {
        self.mode() == GITLINK_MODE
    }

    /// Whether git itself could have made this entry. Git does not check when it reads the index,
    /// so `git checkout .` would write an entry such as `.git/hooks/pre-commit`.
    pub fn is_well_formed(&self) -> bool {
        let is_ordinary = |name: &[u8]| {
            !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git")
        };
        let has_known_mode = self.is_gitlink() || FILE_AND_LINK_MODES.contains(&self.mode());
        let has_known_flags = self.extended_flags & !KNOWN_EXTENDED_FLAGS == 0;
        has_known_mode && has_known_flags && self.name.split(|byte| *byte == b'/').all(is_ordinary)
    }

    pub fn has_content(&self, content: &[u8]) -> bool {
        let blob = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
        hash(&blob, self.object_id.len()).as_ref() == self.object_id
    }

    /// Makes git compare the file's content, and not its size.
    pub fn forget_size(&mut self) {
        self.stat[SIZE_OFFSET..].fill(0);
    }

    fn mode(&self) -> u32 {
        Reader(&self.stat[MODE_OFFSET..]).u32().unwrap_or_default()
    }

    fn write(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        let flags = self.flags | self.name.len().min(NAME_LENGTH_MASK.into()) as u16;
        bytes.extend(self.stat);
        bytes.extend(self.object_id);
        if self.extended_flags == 0 {
            bytes.extend(flags.to_be_bytes());
        } else {
            bytes.extend((flags | EXTENDED_FLAG).to_be_bytes());
            bytes.extend(self.extended_flags.to_be_bytes());
        }
        bytes.extend(self.name.iter());
        let padded_length = (bytes.len() - start + 1).next_multiple_of(8);
        bytes.resize(start + padded_length, 0);
    }
}

impl PartialEq for IndexEntry<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
            && self.object_id == other.object_id
            && self.mode() == other.mode()
            && self.flags == other.flags
            && self.extended_flags == other.extended_flags
    }
}

/// The bytes that are still to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn entry(&mut self, version: u32, id_length: usize, previous: &[u8]) -> Option<IndexEntry<'a>> {
        let length_before = self.0.len();
        let stat = self.take(STAT_BYTES)?.try_into().ok()?;
        let object_id = self.take(id_length)?;
        let flags = self.u16()?;
        let is_extended = flags & EXTENDED_FLAG != 0;
        let extended_flags = if is_extended { self.u16()? } else { 0 };
        let name = if version == 4 {
            let shared_length = previous.len().checked_sub(self.varint()?)?;
            Cow::Owned([&previous[..shared_length], self.until_nul()?].concat())
        } else {
            let name = self.until_nul()?;
            let length = length_before - self.0.len();
            self.take(length.next_multiple_of(8) - length)?;
            Cow::Borrowed(name)
        };
        // Git goes by the stated length, so the two must agree.
        let stated_length = usize::from(flags & NAME_LENGTH_MASK);
        if stated_length != name.len().min(NAME_LENGTH_MASK.into()) {
            return None;
        }
        Some(IndexEntry {
            name,
            object_id,
            stat,
            flags: flags & !(EXTENDED_FLAG | NAME_LENGTH_MASK),
            extended_flags,
        })
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.take(1)?;
        Some(text)
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    /// Git's "offset encoding": seven bits to a byte, plus one for each byte that follows.
    fn varint(&mut self) -> Option<usize> {
        let mut value: usize = 0;
        loop {
            let byte = *self.take(1)?.first()?;
            value = value.checked_add(usize::from(byte & 0x7f))?;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }
}
