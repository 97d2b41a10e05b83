//! Small text utilities: encodings, safe display of untrusted text, and validated names.

mod display;
mod encoding;
mod matching;
mod name;
mod token;

pub use display::{Printable, SECRET_MASK, printable_json, quoted, shell_quoted};
pub use encoding::{ESCAPED_IN_QUERY, decode, encode_component, pem, sha256};
pub(crate) use matching::lazy_regex;
pub use matching::same_header;
pub use name::Name;
pub use token::{holds_token, mask_token};
