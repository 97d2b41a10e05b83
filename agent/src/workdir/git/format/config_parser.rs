//! The syntax of a git configuration file, by the rules of git's `config.c`.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Git takes longer names, but here every key holds a copy.
const MAX_SECTION_BYTES: usize = 512;

/// What a stretch of the file says.
#[derive(Clone)]
pub enum Meaning {
    /// The header of a section such as `remote.origin`.
    Header(String),
    /// The key is in git's own spelling, such as `remote.origin.url`.
    Setting {
        key: String,
        value: String,
    },
    Comment,
}

/// A position in a file. Each method returns `None` if the file is malformed.
pub struct Parser<'a> {
    pub rest: &'a [u8],
    section: String,
}

impl<'a> Parser<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes),
            section: String::new(),
        }
    }

    /// Reads one header, setting or comment.
    pub fn piece(&mut self) -> Option<Meaning> {
        self.take_while(is_blank);
        match self.rest.first() {
            None | Some(b'\n' | b'#' | b';') => {
                self.skip_line();
                Some(Meaning::Comment)
            }
            Some(b'[') => self.header(),
            Some(first) if first.is_ascii_alphabetic() => self.setting(),
            Some(_) => None,
        }
    }

    fn header(&mut self) -> Option<Meaning> {
        self.next();
        let name = self.take_while(|byte| is_in_name(byte) || byte == b'.');
        let mut section = name.to_ascii_lowercase();
        let has_subsection = !self.take_while(is_blank).is_empty();
        if has_subsection {
            section = format!("{section}.{}", self.subsection()?);
        }
        // Git takes `[ "sub"]`, which has a subsection and no name.
        if section.is_empty() || section.len() > MAX_SECTION_BYTES || self.next() != b']' {
            return None;
        }
        self.rest = self.rest.strip_prefix(b"\n").unwrap_or(self.rest);
        self.section.clone_from(&section);
        Some(Meaning::Header(section))
    }

    fn subsection(&mut self) -> Option<String> {
        if self.next() != b'"' {
            return None;
        }
        let mut name = Vec::new();
        loop {
            let byte = match self.next() {
                b'"' => return Some(String::from_utf8_lossy(&name).into()),
                b'\\' => self.next(),
                byte => byte,
            };
            if byte == b'\n' {
                return None;
            }
            name.push(byte);
        }
    }

    fn setting(&mut self) -> Option<Meaning> {
        if self.section.is_empty() {
            return None;
        }
        let name = self.take_while(is_in_name).to_ascii_lowercase();
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        let value = match self.next() {
            b'\n' => "true".into(),
            b'=' => self.value()?,
            _ => return None,
        };
        let key = format!("{}.{name}", self.section);
        Some(Meaning::Setting { key, value })
    }

    fn value(&mut self) -> Option<String> {
        let mut value = Vec::new();
        let mut length_without_blanks = 0;
        let mut is_quoted = false;
        loop {
            match self.next() {
                b'\n' if is_quoted => return None,
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_blank(byte) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(0x08),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length_without_blanks = value.len();
        }
        value.truncate(length_without_blanks);
        Some(String::from_utf8_lossy(&value).into())
    }

    /// Both CRLF and the end of the file read as a line feed.
    fn next(&mut self) -> u8 {
        let (byte, rest) = match self.rest {
            [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => (b'\n', self.rest),
        };
        self.rest = rest;
        byte
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> String {
        let length = self.rest.iter().take_while(|byte| wanted(**byte)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        String::from_utf8_lossy(taken).into()
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}
