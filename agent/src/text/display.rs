//! Showing untrusted text so that a terminal prints it and does not act on it.

use std::fmt;

/// What stands for a secret, wherever one would be shown.
pub const SECRET_MASK: &str = "********";

/// The most characters of a value that a message quotes.
const MAX_QUOTED_CHARACTERS: usize = 80;

/// A wrapper that displays text with its control, invisible and direction-changing characters
/// escaped.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.chars() {
            if is_printable(character) {
                write!(out, "{character}")?;
            } else {
                write!(out, "{}", character.escape_debug())?;
            }
        }
        Ok(())
    }
}

/// Returns equivalent JSON in which every character that a terminal might act on is escaped. JSON
/// itself escapes only the ASCII control characters below the space.
pub fn printable_json(json: &str) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        // A raw line break can only be indentation, outside any string.
        if character == '\n' || is_printable(character) {
            escaped.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            escaped.push_str(&format!("\\u{unit:04x}"));
        }
    }
    escaped
}

/// Quotes the start of a value for a message.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    format!("`{}{ellipsis}`", Printable(&start))
}

/// One word for a shell, in which nothing is expanded.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// `escape_debug` leaves a printable character as it is, except for quotes and the backslash.
fn is_printable(character: char) -> bool {
    matches!(character, '"' | '\'' | '\\') || character.escape_debug().len() == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_shown_not_obeyed() {
        let shown = Printable("a\x1b[2J\r\n\u{9b}\u{202e}é\"").to_string();
        assert_eq!(shown, r#"a\u{1b}[2J\r\n\u{9b}\u{202e}é""#);
    }
}
