//! Reading and editing a git configuration file.

use std::{collections::BTreeMap, io, path::Path};

use super::config_parser::{Meaning, Parser};
use crate::workdir::folder::{Folder, unusable};

pub const CONFIG_FILES: [&str; 2] = ["config", "config.worktree"];
pub const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Each key's values, in order.
pub type Values = BTreeMap<String, Vec<String>>;

/// A configuration file. An edit leaves its other lines and comments as they were.
#[derive(Clone, Default)]
pub struct Config {
    pieces: Vec<Piece>,
}

/// A stretch of the file.
#[derive(Clone)]
struct Piece {
    text: Vec<u8>,
    meaning: Meaning,
}

impl Config {
    /// A file that is not there is empty.
    pub fn read(folder: &Folder, path: impl AsRef<Path>) -> io::Result<Self> {
        let bytes = folder.read(path, MAX_CONFIG_BYTES)?.unwrap_or_default();
        Self::parse(&bytes).ok_or_else(|| unusable("it is not a git configuration"))
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.contains(&0) {
            return None;
        }
        let mut parser = Parser::new(bytes);
        let mut pieces = Vec::new();
        while !parser.rest.is_empty() {
            let start = parser.rest;
            let meaning = parser.piece()?;
            let text = start[..start.len() - parser.rest.len()].to_vec();
            pieces.push(Piece { text, meaning });
        }
        Some(Self { pieces })
    }

    /// The keys and values, in the file's order.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pieces.iter().filter_map(|piece| match &piece.meaning {
            Meaning::Setting { key, value } => Some((key.as_str(), value.as_str())),
            _ => None,
        })
    }

    pub fn values(&self) -> Values {
        let mut values = Values::new();
        for (key, value) in self.settings() {
            values.entry(key.into()).or_default().push(value.into());
        }
        values
    }

    /// The value that counts, which is the last.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        let matching = self.settings().filter(|(key, _)| *key == wanted);
        matching.last().map(|(_, value)| value)
    }

    /// Adds a setting at the end of the file.
    pub fn push(&mut self, key: &str, value: &str) {
        let section = section_of(key);
        if self.pieces.iter().rev().find_map(Piece::section) != Some(section) {
            self.pieces.push(Piece::header(section));
        }
        self.pieces.push(Piece::setting(key, value));
    }

    /// Replaces all of a key's values.
    pub fn set(&mut self, key: &str, values: &[String]) {
        let section = section_of(key);
        self.pieces.retain(|piece| piece.key() != Some(key));
        let is_in_section = |piece: &Piece| piece.section() == Some(section);
        if !self.pieces.iter().any(is_in_section) {
            self.pieces.push(Piece::header(section));
        }
        let last = self.pieces.iter().rposition(is_in_section);
        let end = last.map_or(0, |last| last + 1);
        let added = values.iter().map(|value| Piece::setting(key, value));
        self.pieces.splice(end..end, added);

        let has_setting = |piece: &Piece| is_in_section(piece) && piece.key().is_some();
        if !self.pieces.iter().any(has_setting) {
            self.pieces.retain(|piece| !is_in_section(piece));
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for piece in &self.pieces {
            bytes.extend_from_slice(&piece.text);
            if !piece.text.ends_with(b"\n") {
                bytes.push(b'\n');
            }
            // A backslash at the end of the file would join the next line to this one.
            if piece.text.trim_ascii_end().ends_with(b"\\") {
                bytes.push(b'\n');
            }
        }
        bytes
    }

    /// The length in bytes of an object's id in this repository.
    pub fn id_length(&self) -> usize {
        match self.get("extensions.objectformat") {
            Some("sha256") => 32,
            _ => 20,
        }
    }
}

impl Piece {
    fn header(section: &str) -> Self {
        let text = match section.split_once('.') {
            Some((name, subsection)) => format!("[{name} \"{}\"]\n", escape(subsection)),
            None => format!("[{section}]\n"),
        };
        Self {
            text: text.into(),
            meaning: Meaning::Header(section.into()),
        }
    }

    fn setting(key: &str, value: &str) -> Self {
        let name = key.rsplit('.').next().unwrap_or(key);
        let mut written = escape(value).replace('\n', "\\n").replace('\t', "\\t");
        if value.contains(['#', ';', '\r']) || value.trim() != value {
            written = format!("\"{written}\"");
        }
        Self {
            text: format!("\t{name} = {written}\n").into(),
            meaning: Meaning::Setting {
                key: key.into(),
                value: value.into(),
            },
        }
    }

    fn key(&self) -> Option<&str> {
        match &self.meaning {
            Meaning::Setting { key, .. } => Some(key),
            _ => None,
        }
    }

    fn section(&self) -> Option<&str> {
        match &self.meaning {
            Meaning::Header(section) => Some(section),
            _ => self.key().map(section_of),
        }
    }
}

fn section_of(key: &str) -> &str {
    key.rsplit_once('.').map_or("", |(section, _)| section)
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}
