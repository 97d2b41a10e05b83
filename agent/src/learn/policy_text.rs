//! Writes the learned policy as YAML.
//!
//! The YAML is put together line by line, to keep the user's comments. A text is used only if it
//! reads back as exactly the intended policy.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{credential_advice::CredentialAdvice, observations::ObservedService};
use crate::{
    config::{Config, PolicyDraft},
    policy::spec::PolicySpec,
    text::printable_json,
};

const DEFAULT_INDENT_WIDTH: usize = 2;
/// Words that a YAML parser may read as something other than text, in any case.
const YAML_KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
/// Keys for which an empty mapping is the default.
const EMPTY_BY_DEFAULT: [&str; 3] = ["limits", "parameters", "credentials"];

/// Whether keys that are false or empty are written. Leaving them out nearly always means the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Defaults {
    Omit,
    Keep,
}

/// The starting policy with `new_services` added. `folder` is where the text will be kept.
pub fn compose(
    starting_text: &str,
    starting_spec: &PolicySpec,
    new_services: &[ObservedService],
    folder: &Path,
    config: &Config,
) -> Result<String> {
    let mut intended = starting_spec.clone();
    for service in new_services {
        let name = service.host.service_name.clone();
        intended.services.insert(name, service.spec());
    }

    // The starting text is kept, with its comments, unless it has paths that would now lead
    // elsewhere, or a form that lines cannot be added to. Then it is written anew from its spec.
    let starting_json = serde_json::to_value(starting_spec)?;
    let bases = [
        starting_text.to_owned(),
        yaml_mapping(&starting_json, "", Defaults::Omit),
        yaml_mapping(&starting_json, "", Defaults::Keep),
    ];
    for base in bases {
        let text = insert_services(&base, new_services);
        if let Ok(draft) = PolicyDraft::from_yaml(text.as_bytes())
            && draft.with_files(folder, config).spec == intended
        {
            return Ok(text);
        }
    }
    bail!("what the run did does not fit in a policy of 2 MiB: write one with wildcards")
}

/// Puts the new services first under `services`, at the indentation of those that are there.
fn insert_services(text: &str, new_services: &[ObservedService]) -> String {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let existing_heading = lines
        .iter()
        .position(|line| matches!(without_comment(line), "services:" | "services: {}"));
    let heading = match existing_heading {
        Some(index) => index,
        None => {
            lines.push("services:".into());
            lines.len() - 1
        }
    };
    lines[heading] = lines[heading].replacen(" {}", "", 1);

    let following = lines.split_off(heading + 1);
    let indent = " ".repeat(indent_width(&following));
    for service in new_services {
        lines.extend(service_lines(service, &indent));
    }
    lines.extend(following);
    lines.join("\n") + "\n"
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim_end()
}

/// The indentation of the first line with content, or the default if that line has none.
fn indent_width(lines: &[String]) -> usize {
    let first = lines
        .iter()
        .map(|line| without_comment(line))
        .find(|line| !line.is_empty())
        .unwrap_or_default();
    match first.len() - first.trim_start().len() {
        0 => DEFAULT_INDENT_WIDTH,
        width => width,
    }
}

/// One entry of `services`. `indent` is one level of indentation.
fn service_lines(service: &ObservedService, indent: &str) -> Vec<String> {
    let spec = service.host.service_spec(Vec::new());
    let mut body = Vec::new();
    if let Some(host) = &spec.host {
        body.push(format!("host: {}", yaml_string(host)));
    }
    if let Some(port) = spec.port {
        body.push(format!("port: {port}"));
    }
    if spec.cleartext {
        body.push("cleartext: true".into());
    }
    if let Some(tunnel) = spec.tunnel
        && let Some(reason) = service.tunnel_reason
    {
        let kind = yaml_inline(&json!(tunnel));
        body.push(format!("tunnel: {kind}  # not read by Postern: {reason}"));
    }
    if let Some(preset) = &service.preset {
        body.push("preset:".into());
        let keys = yaml_mapping(&json!(preset), indent, Defaults::Omit);
        body.extend(keys.lines().map(String::from));
    }
    if !service.rules.is_empty() {
        body.push("allow:".into());
    }
    for rule in &service.rules {
        let mut line = format!("{indent}- {}", yaml_string(&rule.text));
        if rule.text.contains('*') {
            line += &format!("  # widened from {} path(s)", rule.path_count);
        }
        body.push(line);
    }

    let name = yaml_string(&service.host.service_name);
    let comments = service.advice.iter().flat_map(advice_lines);
    let mut lines: Vec<String> = comments.map(|line| format!("{indent}# {line}")).collect();
    lines.push(format!("{indent}{name}:"));
    lines.extend(body.iter().map(|line| format!("{indent}{indent}{line}")));
    lines
}

/// The comment above a service that seems to need a key.
fn advice_lines(advice: &CredentialAdvice) -> Vec<String> {
    let mut lines = vec![
        "Postern removes a client's own key. To send yours here, add under `credentials`:".into(),
        format!("  {}", advice.credential),
    ];
    match &advice.service {
        Some(service) => {
            lines.push("and replace the service below with a preset:".into());
            lines.push(format!("  {service}"));
        }
        None => lines.push("and name it as `credential` of the service below.".into()),
    }
    lines
}

/// A JSON object as a YAML block mapping, with `indent` before each key.
fn yaml_mapping(object: &Value, indent: &str, defaults: Defaults) -> String {
    let mut text = String::new();
    let Some(members) = object.as_object() else {
        return text;
    };
    for (key, value) in members {
        if defaults == Defaults::Omit && looks_like_default(key, value) {
            continue;
        }
        text += &format!("{indent}{}:", yaml_string(key));
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                text.push('\n');
                text += &yaml_mapping(value, &format!("{indent}  "), defaults);
            }
            Value::Array(items) if !items.is_empty() => {
                text.push('\n');
                for item in items {
                    text += &format!("{indent}  - {}\n", yaml_inline(item));
                }
            }
            _ => text += &format!(" {}\n", yaml_inline(value)),
        }
    }
    text
}

fn looks_like_default(key: &str, value: &Value) -> bool {
    match value {
        Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty() && EMPTY_BY_DEFAULT.contains(&key),
        _ => false,
    }
}

fn yaml_string(text: &str) -> String {
    yaml_inline(&text.into())
}

/// A value on one line: unquoted where YAML can only read it as that text, and otherwise as JSON,
/// which YAML includes.
fn yaml_inline(value: &Value) -> String {
    match value.as_str() {
        Some(text) if needs_no_quotes(text) => text.into(),
        _ => printable_json(&value.to_string()),
    }
}

fn needs_no_quotes(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b" ,/._~%*@+=-".contains(&byte))
        && !text.ends_with(' ')
        && !YAML_KEYWORDS.contains(&text.to_lowercase().as_str())
}
