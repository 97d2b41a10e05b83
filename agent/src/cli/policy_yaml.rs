//! Writes a policy as YAML for a person to read and edit.

use std::{fmt, fmt::Write};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::{policy::spec::PolicySpec, text::printable_json};

/// These keys are written first, in this order. All others follow by name.
const LEADING_KEYS: &[&str] = &[
    "version",
    "sandbox",
    "parameters",
    "credentials",
    "host",
    "port",
    "credential",
    "path",
    "query",
];

pub fn write(spec: &PolicySpec) -> Result<String> {
    let complete = serde_json::to_value(spec)?;
    let mut shortened = complete.clone();
    remove_defaults(&mut shortened, 0);
    let means_the_same = PolicySpec::deserialize(&shortened).is_ok_and(|read| read == *spec);
    let document = if means_the_same { shortened } else { complete };

    let mut text = String::new();
    write_mapping(&mut text, &document, 0)?;
    Ok(text)
}

/// Removes the keys that are false or empty, except where that is not the key's default.
fn remove_defaults(value: &mut Value, depth: usize) {
    let Value::Object(members) = value else {
        return;
    };
    members.retain(|key, member| {
        remove_defaults(member, depth + 1);
        !is_default(key, member, depth)
    });
}

fn is_default(key: &str, value: &Value, depth: usize) -> bool {
    match value {
        Value::Bool(false) => key != "logPaths" && key != "gitGuard",
        Value::Array(items) => items.is_empty() && key != "paths",
        // Below the top level, an empty mapping can mean something by being there.
        Value::Object(members) => members.is_empty() && (depth == 0 || key == "limits"),
        _ => false,
    }
}

fn write_mapping(out: &mut String, object: &Value, indent: usize) -> fmt::Result {
    let Some(members) = object.as_object() else {
        return Ok(());
    };
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|(key, _)| key_rank(key));
    for (key, value) in members {
        write!(out, "{:indent$}{}:", "", yaml_inline(&key.as_str().into()))?;
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                writeln!(out)?;
                write_mapping(out, value, indent + 2)?;
            }
            Value::Array(items) if !items.is_empty() => {
                writeln!(out)?;
                for item in items {
                    writeln!(out, "{:indent$}  - {}", "", yaml_inline(item))?;
                }
            }
            _ => writeln!(out, " {}", yaml_inline(value))?,
        }
    }
    Ok(())
}

fn key_rank(key: &str) -> usize {
    let position = LEADING_KEYS.iter().position(|leading| *leading == key);
    position.unwrap_or(LEADING_KEYS.len())
}

/// A value on one line. JSON is YAML too, so whatever is not surely plain text is written as JSON.
fn yaml_inline(value: &Value) -> String {
    match value.as_str() {
        Some(text) if needs_no_quotes(text) => text.into(),
        _ => printable_json(&value.to_string()),
    }
}

fn needs_no_quotes(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || "/$".contains(first))
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b" $%*,-./=?@_{}".contains(&byte))
        && !text.ends_with(' ')
        && !["true", "false", "null"].contains(&text.to_lowercase().as_str())
}
