//! Setting or removing one field of a form or of a JSON object.
//!
//! A field that is set goes first. Nothing that the run wrote then comes before the secret, so a
//! server that reads the body in another format cannot take the secret for part of the run's text.
//! Every other name and value keeps its bytes.

use std::fmt;

use percent_encoding::utf8_percent_encode;
use serde::{
    Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use crate::{
    policy::FieldName,
    rules::query_name_is,
    text::{ESCAPED_IN_QUERY, encode_component},
};

/// A body that may hold a secret.
pub type Edited = Zeroizing<Vec<u8>>;
/// Why a body cannot be edited, in words for the run.
pub type Uneditable = &'static str;

const NOT_AN_OBJECT: Uneditable = "it is not a JSON object with a place for the credential's field";
/// In these, the bytes that divide a form or a JSON text mean what they do in ASCII.
const CHARSETS: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];

/// A format whose fields can be edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldFormat {
    Form,
    Json,
}

impl FieldFormat {
    pub fn of_content_type(value: &[u8]) -> Option<Self> {
        let value = str::from_utf8(value).ok()?.to_ascii_lowercase();
        let mut parts = value.split(';').map(str::trim);
        let format = match parts.next()?.strip_prefix("application/")? {
            "x-www-form-urlencoded" => Self::Form,
            "json" => Self::Json,
            other if other.ends_with("+json") && !other.contains([',', ' ']) => Self::Json,
            _ => return None,
        };
        let is_harmless = |parameter: &str| match parameter.strip_prefix("charset=") {
            Some(charset) => CHARSETS.contains(&charset.trim_matches('"')),
            None => parameter.is_empty(),
        };
        parts.all(is_harmless).then_some(format)
    }

    /// `body` with `value` in the place of whatever the run had for `field`.
    pub fn set(self, body: &[u8], field: &FieldName, value: &str) -> Result<Edited, Uneditable> {
        match self {
            Self::Form => set_in_form(body, field, value),
            Self::Json => set_in_json(body, field, value),
        }
    }

    /// `body` without `field`. `None` if it has no such field.
    pub fn remove(self, body: &[u8], field: &FieldName) -> Result<Option<Edited>, Uneditable> {
        match self {
            Self::Form if !field.parents.is_empty() => Ok(None),
            Self::Form => {
                let (others, had_field) = split_form(body, &field.name)?;
                Ok(had_field.then_some(others))
            }
            Self::Json => remove_from_json(body, field),
        }
    }
}

/// `first`, and then `rest`, with `separator` between them unless either is empty.
fn join(first: &[u8], separator: u8, rest: &[u8]) -> Edited {
    let needs_separator = !first.is_empty() && !rest.is_empty();
    let separator: &[u8] = if needs_separator { &[separator] } else { &[] };
    Zeroizing::new([first, separator, rest].concat())
}

fn set_in_form(body: &[u8], field: &FieldName, value: &str) -> Result<Edited, Uneditable> {
    if !field.parents.is_empty() {
        return Err("the credential's field is nested, so the body must be JSON");
    }
    let (others, _) = split_form(body, &field.name)?;
    let name = encode_component(&field.name);
    let value = utf8_percent_encode(value, ESCAPED_IN_QUERY);
    let pair = Zeroizing::new(format!("{name}={value}"));
    Ok(join(pair.as_bytes(), b'&', &others))
}

/// The pairs that no server would take for `name`, and whether there was any other.
fn split_form(body: &[u8], name: &str) -> Result<(Edited, bool), Uneditable> {
    let without_mark = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if without_mark.trim_ascii_start().starts_with(b"{") {
        return Err("its Content-Type is that of a form, and it looks like JSON");
    }
    let mut others = Zeroizing::new(Vec::with_capacity(body.len()));
    let mut had_field = false;
    for pair in body.split(|byte| *byte == b'&').filter(|it| !it.is_empty()) {
        let text = String::from_utf8_lossy(pair);
        // Some servers also split a form at `;`, and some skip the spaces before a name.
        let mut parts = text.split(';');
        let sets_field = |part: &str| query_name_is(part.trim_start_matches([' ', '+']), name);
        if parts.next().is_some_and(sets_field) {
            had_field = true;
        } else if parts.any(sets_field) {
            return Err("the credential's field follows a `;`, which servers read in two ways");
        } else {
            if !others.is_empty() {
                others.push(b'&');
            }
            others.extend_from_slice(pair);
        }
    }
    Ok((others, had_field))
}

/// Applies `edit` to the object at the end of `parents`, and moves each parent to the front. `None`
/// if there is no such object, or `edit` leaves it alone.
fn edit_json(
    json: &[u8],
    parents: &[String],
    edit: impl Fn(&[u8]) -> Result<Option<Edited>, Uneditable>,
) -> Result<Option<Edited>, Uneditable> {
    let Some((key, deeper)) = parents.split_first() else {
        return edit(json);
    };
    let Some(object) = SplitObject::parse(json, key)? else {
        return Ok(None);
    };
    if object.is_ambiguous {
        return Err("a key on the way to the credential's field could be read in two ways");
    }
    let Some(inner) = object.value else {
        return Ok(None);
    };
    let edited = edit_json(inner.get().as_bytes(), deeper, edit)?;
    Ok(edited.map(|inner| object.with_first(key, &inner)))
}

fn set_in_json(body: &[u8], field: &FieldName, value: &str) -> Result<Edited, Uneditable> {
    let value = Zeroizing::new(serde_json::to_vec(value).unwrap_or_default());
    let set = |json: &[u8]| {
        let object = SplitObject::parse(json, &field.name)?;
        Ok(object.map(|object| object.with_first(&field.name, &value)))
    };
    edit_json(body, &field.parents, set)?.ok_or(NOT_AN_OBJECT)
}

fn remove_from_json(body: &[u8], field: &FieldName) -> Result<Option<Edited>, Uneditable> {
    let remove = |json: &[u8]| {
        let object = SplitObject::parse(json, &field.name)?;
        let with_field = object.filter(|object| object.value.is_some());
        Ok(with_field.map(|object| in_braces(&object.others)))
    };
    edit_json(body, &field.parents, remove)
}

fn in_braces(members: &[u8]) -> Edited {
    Zeroizing::new([b"{", members, b"}"].concat())
}

/// A JSON object, with the members that a server might take for one key set apart.
struct SplitObject<'a> {
    /// The value of the last such member.
    value: Option<&'a RawValue>,
    /// Whether there were several, or one in another case. Go and .NET ignore a key's case.
    is_ambiguous: bool,
    /// The other members as they were written, with commas between them.
    others: Edited,
}

impl<'a> SplitObject<'a> {
    /// The object with `key` first, and then the others. `value` is JSON.
    fn with_first(&self, key: &str, value: &[u8]) -> Edited {
        let key = serde_json::to_vec(key).unwrap_or_default();
        in_braces(&join(&join(&key, b':', value), b',', &self.others))
    }

    /// `None` if `json` is some other value.
    fn parse(json: &'a [u8], key: &str) -> Result<Option<Self>, Uneditable> {
        const NOT_JSON: Uneditable = "it is not JSON";
        let whole: &RawValue = serde_json::from_slice(json).map_err(|_| NOT_JSON)?;
        if !whole.get().starts_with('{') {
            return Ok(None);
        }
        let splitter = Splitter {
            key,
            capacity: json.len(),
        };
        let object = whole.deserialize_map(splitter).map_err(|_| NOT_JSON)?;
        Ok(Some(object))
    }
}

/// The visitor that makes a [`SplitObject`], one member at a time.
struct Splitter<'k> {
    key: &'k str,
    capacity: usize,
}

impl<'de> Visitor<'de> for Splitter<'_> {
    type Value = SplitObject<'de>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut object = SplitObject {
            value: None,
            is_ambiguous: false,
            others: Zeroizing::new(Vec::with_capacity(self.capacity)),
        };
        while let Some((written_key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            let key: String = serde_json::from_str(written_key.get()).map_err(Error::custom)?;
            if folded(&key).eq(folded(self.key)) {
                object.is_ambiguous |= object.value.is_some() || key != self.key;
                object.value = Some(value);
                continue;
            }
            if !object.others.is_empty() {
                object.others.push(b',');
            }
            for text in [written_key.get(), ":", value.get()] {
                object.others.extend_from_slice(text.as_bytes());
            }
        }
        Ok(object)
    }
}

/// Through both cases, as Go takes `ſ` for `s`, and the kelvin sign for `k`.
fn folded(key: &str) -> impl Iterator<Item = char> {
    key.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}

#[test]
fn a_content_type_names_one_format_or_none() {
    for (content_type, format) in [
        ("application/vnd.api+json", Some(FieldFormat::Json)),
        ("application/xml, application/a+json", None),
        ("application/xml", None),
    ] {
        assert_eq!(
            FieldFormat::of_content_type(content_type.as_bytes()),
            format
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_that_could_be_read_in_two_ways_takes_no_secret() {
        let field = FieldName::parse("/auth/token").unwrap();
        for (body, is_refused) in [
            (r#"{"auth": {}}"#, false),
            (r#"{"auth": {}, "auth": {}}"#, true),
            (r#"{"Auth": {}}"#, true),
        ] {
            let edited = FieldFormat::Json.set(body.as_bytes(), &field, "secret");
            assert_eq!(edited.is_err(), is_refused, "{body}");
        }
    }

    #[test]
    fn a_form_has_no_nested_field_to_remove() {
        let remove = |field| {
            let field = FieldName::parse(field).unwrap();
            let edited = FieldFormat::Form.remove(b"token=a&b=c", &field).unwrap();
            edited.map(|body| body.to_vec())
        };
        assert_eq!(remove("token"), Some(b"b=c".to_vec()));
        assert_eq!(remove("/auth/token"), None);
    }
}
