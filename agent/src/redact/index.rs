//! Finds literals by fingerprinting samples of the text.
//!
//! A literal is indexed under `stride` consecutive windows, and the text is sampled every `stride`
//! bytes, so exactly one sample falls on an indexed window of each occurrence.
//!
//! An automaton would slow down on every correct prefix, and a run that times the echo of a large
//! body could grow a guess byte by byte. Here a guess changes nothing until a whole window is
//! right.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use zeroize::{DefaultIsZeroes, Zeroizing};

use super::literal::{Case, Literal};

/// From this length a literal has room for both the wide window and a useful stride.
const LONG_LITERAL_BYTES: usize = 24;
/// One bit for each value of a fingerprint's top half. With a few secrets, it lets under one sample
/// in a hundred through to the search of the entries.
const FILTER_WORDS: usize = (1 << 16) / 64;
/// Gives both cases of a letter one fingerprint.
const CASE_BITS: u64 = u64::from_ne_bytes([0x20; 8]);

/// A search index over all of a run's literals.
pub struct Index {
    /// The literals shorter than `LONG_LITERAL_BYTES`.
    short: Option<Table<8>>,
    long: Option<Table<16>>,
    shortest_len: usize,
}

impl Index {
    pub fn new(literals: Vec<Literal>) -> Self {
        let shortest_len = shortest_len(&literals).unwrap_or(usize::MAX);
        let (short, long) = literals
            .into_iter()
            .partition(|literal| literal.bytes().len() < LONG_LITERAL_BYTES);
        Self {
            short: Table::new(short),
            long: Table::new(long),
            shortest_len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.short.is_none() && self.long.is_none()
    }

    /// The length of the shortest literal.
    pub fn shortest_len(&self) -> usize {
        self.shortest_len
    }

    /// Appends every occurrence, overlapping or not, in no particular order.
    pub fn find(&self, text: &[u8], case: Case, found: &mut Vec<Range<usize>>) {
        if let Some(table) = &self.short {
            table.find(text, case, found);
        }
        if let Some(table) = &self.long {
            table.find(text, case, found);
        }
    }
}

fn shortest_len(literals: &[Literal]) -> Option<usize> {
    literals.iter().map(|literal| literal.bytes().len()).min()
}

/// One indexed window of a literal.
#[derive(Clone, Copy, Default)]
struct Entry {
    fingerprint: u32,
    /// Where the window starts in the literal.
    offset: u32,
    literal_index: usize,
}

impl DefaultIsZeroes for Entry {}

/// The index of the literals that are fingerprinted by windows of `WINDOW` bytes.
struct Table<const WINDOW: usize> {
    literals: Vec<Literal>,
    /// The distance between two samples of the text.
    stride: usize,
    /// The key of the fingerprint function.
    key: Zeroizing<[u64; 2]>,
    /// A bit set that rules out most fingerprints without a search of `entries`.
    filter: Box<Zeroizing<[u64; FILTER_WORDS]>>,
    /// Sorted by fingerprint.
    entries: Zeroizing<Vec<Entry>>,
}

impl<const WINDOW: usize> Table<WINDOW> {
    /// Returns `None` if there are no literals.
    fn new(literals: Vec<Literal>) -> Option<Self> {
        // A longer stride would cost memory and gain little.
        let stride = (shortest_len(&literals)? - WINDOW + 1).min(WINDOW);
        let key = Zeroizing::new(derive_key(&literals));

        let mut entries = Zeroizing::new(Vec::with_capacity(literals.len() * stride));
        for (literal_index, literal) in literals.iter().enumerate() {
            // The last windows, since a key's start is often public: `sk-ant-`, a JWT's header.
            let windows = literal.bytes().windows(WINDOW).enumerate();
            for (offset, window) in windows.rev().take(stride) {
                entries.push(Entry {
                    fingerprint: fingerprint(*key, window),
                    offset: offset as u32,
                    literal_index,
                });
            }
        }
        entries.sort_unstable_by_key(|entry| entry.fingerprint);

        let mut filter = Box::new(Zeroizing::new([0; FILTER_WORDS]));
        for entry in entries.iter() {
            let bit = (entry.fingerprint >> 16) as usize;
            filter[bit / 64] |= 1 << (bit % 64);
        }
        Some(Self {
            literals,
            stride,
            key,
            filter,
            entries,
        })
    }

    fn find(&self, text: &[u8], case: Case, found: &mut Vec<Range<usize>>) {
        let key = *self.key;
        let filter = &**self.filter;
        // The `min` changes nothing, but lets the compiler drop a bounds check from the loop.
        let stride = self.stride.min(WINDOW);
        let mut rest = text.get(stride - 1..).unwrap_or_default();
        while let Some(window) = rest.first_chunk::<WINDOW>() {
            let fingerprint = fingerprint(key, window);
            let bit = (fingerprint >> 16) as usize;
            if (filter[bit / 64] >> (bit % 64)) & 1 != 0 {
                self.confirm(text, text.len() - rest.len(), fingerprint, case, found);
            }
            rest = &rest[stride..];
        }
    }

    /// Compares the text with each literal that has a window like the sample at `sample_start`.
    #[cold]
    fn confirm(
        &self,
        text: &[u8],
        sample_start: usize,
        fingerprint: u32,
        case: Case,
        found: &mut Vec<Range<usize>>,
    ) {
        let first = self
            .entries
            .partition_point(|entry| entry.fingerprint < fingerprint);
        let candidates = self.entries[first..]
            .iter()
            .take_while(|entry| entry.fingerprint == fingerprint);
        for entry in candidates {
            let literal = &self.literals[entry.literal_index];
            if let Some(start) = sample_start.checked_sub(entry.offset as usize)
                && let Some(span) = literal.match_at(text, start, case)
            {
                found.push(span);
            }
        }
    }
}

/// A key that the run cannot know, so that the filter's false hits tell the run nothing.
fn derive_key(literals: &[Literal]) -> [u64; 2] {
    let mut hasher = DefaultHasher::new();
    for literal in literals {
        literal.bytes().hash(&mut hasher);
    }
    [0, 1].map(|part| {
        hasher.write_u8(part);
        // Multiply-shift hashing needs odd multipliers.
        hasher.finish() | 1
    })
}

/// Multiply-shift hashing of a window of one or two words.
#[inline]
fn fingerprint(key: [u64; 2], window: &[u8]) -> u32 {
    let (words, _) = window.as_chunks();
    let mut sum: u64 = 0;
    // Without link-time optimisation, `zip` would cost a call for each sample.
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word) | CASE_BITS;
        sum = sum.wrapping_add(word.wrapping_mul(key[index]));
    }
    (sum >> 32) as u32
}

#[test]
fn the_key_depends_on_the_secrets_and_is_odd() {
    let keys = [b"abcdefgh", b"abcdefgi", b"abcdefgj"]
        .map(|secret| derive_key(&Vec::from_iter(Literal::all_for(secret))));
    assert!(
        keys[0] != keys[1]
            && keys
                .as_flattened()
                .iter()
                .all(|key| key % 2 == 1 && *key > 1)
    );
}
