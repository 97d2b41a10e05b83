//! Checking the values that a policy gives a preset, and putting them into the preset's templates.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::catalog::{HostValues, Preset};
use crate::{
    address::Authority,
    document::{Diagnostics, FieldPath, ValueError},
    policy::{
        hosts::HostPattern,
        spec::{PresetSpec, ServiceSpec},
    },
    protocols::model::check_project,
    rules::{
        Effect,
        parameters::{self, Parameters},
        rule::Rule,
    },
    text::quoted,
};

/// The limit on the values of one key.
const MAX_VALUES: usize = 32;
const DEFAULT_PORT: u16 = 443;
/// The keys whose values are whole paths. The values of other keys are segments within a path.
const PATH_KEYS: &[&str] = &["index", "files", "upload"];

/// The values of each key that a preset takes, such as `repo`: the policy's, or else the defaults.
pub struct Values {
    taken: BTreeMap<String, Vec<String>>,
    /// The preset's own keys. Their values may use those of `taken`.
    own: BTreeMap<String, Vec<String>>,
}

impl Values {
    /// Returns `None` if any value has a mistake, which every rule would otherwise repeat.
    ///
    /// `samples` has a sample value for each parameter that every run gives.
    pub fn read(
        preset: &Preset,
        service: &ServiceSpec,
        spec: &PresetSpec,
        samples: &Parameters,
        service_field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let reader = ValueReader {
            preset,
            service,
            samples,
        };
        let mut values = preset.takes.clone();
        let mut all_valid = true;
        for (key, given) in given_values(service, spec)? {
            let field = field_of(&key, service_field);
            if let Some(checked) = diagnostics.check(&field, reader.read_all(&key, &given)) {
                values.insert(key, checked);
            } else {
                all_valid = false;
            }
        }
        let host = values.get("host").and_then(|hosts| hosts.first());
        let fits = |entry: &&HostValues| {
            entry.hosts.is_empty() || host.is_some_and(|host| entry.hosts.contains(host))
        };
        let own = preset
            .by_host
            .iter()
            .find(fits)
            .map(|entry| entry.values.clone());
        all_valid.then_some(Self {
            taken: values,
            own: own.unwrap_or_default(),
        })
    }

    /// Whether `key` has at least one value.
    pub fn has(&self, key: &str) -> bool {
        self.taken.get(key).is_some_and(|values| !values.is_empty())
    }

    /// Whether a part's `host` stands for the service's own.
    pub fn is_services_host(&self, template: &str) -> bool {
        let key = template.trim_matches(['<', '>']);
        template == "<host>"
            || self
                .own
                .get(key)
                .is_some_and(|values| values == &["<host>"])
    }

    /// Expands each template, once for each combination of the values of the keys that it uses.
    pub fn fill<'a>(&self, templates: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let mut texts: Vec<String> = templates.into_iter().cloned().collect();
        for (key, values) in self.own.iter().chain(&self.taken) {
            texts = expand_key(texts, key, values);
        }
        texts.dedup();
        texts
    }
}

/// The field of the policy in which a service gives `key`.
pub fn field_of(key: &str, service_field: &FieldPath) -> FieldPath {
    if key == "host" {
        service_field.key(key)
    } else {
        service_field.key("preset").key(key)
    }
}

/// The values that the policy writes, by key. The service's `host` counts as one of them.
fn given_values(service: &ServiceSpec, spec: &PresetSpec) -> Option<Map<String, Value>> {
    let only_values = PresetSpec {
        name: None,
        access: None,
        parts: None,
        models: None,
        provider_tools: None,
        ..spec.clone()
    };
    let Ok(Value::Object(mut given)) = serde_json::to_value(only_values) else {
        return None;
    };
    if let Some(host) = &service.host {
        given.insert("host".into(), host.as_str().into());
    }
    Some(given)
}

/// Replaces each text that has a placeholder for `key` by one text for each value.
fn expand_key(texts: Vec<String>, key: &str, values: &[String]) -> Vec<String> {
    let plain_placeholder = format!("<{key}>");
    let segment_placeholder = format!("<{key}:segment>");
    let branch_placeholder = format!("<{key}:branch>");
    let placeholders = [
        &plain_placeholder,
        &segment_placeholder,
        &branch_placeholder,
    ];
    let mut expanded = Vec::new();
    for text in texts {
        if !placeholders
            .iter()
            .any(|placeholder| text.contains(*placeholder))
        {
            expanded.push(text);
            continue;
        }
        for value in values {
            let filled = text
                .replace(&plain_placeholder, value)
                .replace(
                    &branch_placeholder,
                    value.strip_prefix("refs/heads/").unwrap_or(value),
                )
                .replace(&segment_placeholder, &as_one_segment(value));
            expanded.push(filled);
        }
    }
    expanded
}

/// Encodes the slashes of `value`. Each `${name}` becomes `${name:segment}`, so that the slashes
/// of the parameter's value will be encoded too.
fn as_one_segment(value: &str) -> String {
    value.replace('/', "%2F").replace('}', ":segment}")
}

/// Go writes a capital letter in a module's path as `!` and the small letter.
fn escape_module(path: &str) -> String {
    let escape = |letter: char| match letter {
        'A'..='Z' => format!("!{}", letter.to_ascii_lowercase()),
        _ => letter.into(),
    };
    path.chars().map(escape).collect()
}

/// The checker of the values that one service gives its preset.
struct ValueReader<'a> {
    preset: &'a Preset,
    service: &'a ServiceSpec,
    samples: &'a Parameters,
}

impl ValueReader<'_> {
    /// `given` is one value or a list of values.
    fn read_all(&self, key: &str, given: &Value) -> Result<Vec<String>, ValueError> {
        if !self.preset.takes.contains_key(key) {
            let problem = format!("this preset takes no `{key}`");
            return Err(ValueError::new(problem, "remove it"));
        }
        let items = match given {
            // A switch has one value if it is on, and none if it is off.
            Value::Bool(true) => return Ok(vec!["true".into()]),
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        if items.len() > MAX_VALUES {
            return Err(ValueError::new("there are more than 32", "use `*`"));
        }
        items
            .iter()
            .filter_map(Value::as_str)
            .map(|text| self.read_one(key, text))
            .collect()
    }

    /// Checks a value, and returns it in the form that the preset's templates expect.
    fn read_one(&self, key: &str, text: &str) -> Result<String, ValueError> {
        match key {
            "host" => return Ok(HostPattern::parse(text)?.to_string()),
            "downloadHosts" | "checksumHost" => self.check_download_host(text)?,
            "project" => check_project(text)?,
            _ => self.check_path_value(key, text)?,
        }
        let trimmed = match key {
            "repo" => text.strip_suffix(".git").unwrap_or(text),
            "modules" if !text.contains("${") => {
                return Ok(escape_module(text.trim_end_matches('/')));
            }
            "index" | "files" => text.trim_end_matches('/'),
            _ => text,
        };
        Ok(trimmed.into())
    }

    fn check_download_host(&self, text: &str) -> Result<(), ValueError> {
        let (host, port) = Authority::split(text).map_err(|_| HostPattern::diagnose(text))?;
        let host = HostPattern::parse(host)?;
        let Some(Ok(service_host)) = self.service.host.as_deref().map(HostPattern::parse) else {
            return Ok(());
        };
        let service_port = self.service.port.unwrap_or(DEFAULT_PORT);
        if host == service_host && port.unwrap_or(DEFAULT_PORT) == service_port {
            return Err(ValueError::new(
                "this is the service's own host",
                "list its download paths in `files`",
            ));
        }
        Ok(())
    }

    /// Checks a value that will be put into the paths of rules.
    fn check_path_value(&self, key: &str, text: &str) -> Result<(), ValueError> {
        let is_whole_path = PATH_KEYS.contains(&key);
        let path = if is_whole_path {
            text.to_owned()
        } else {
            format!("/{text}")
        };
        let Some(sample) = parameters::fill(&path, self.samples) else {
            let shown = quoted(text);
            return Err(ValueError::new(
                format!("{shown} uses a parameter that is optional, or not declared"),
                "declare it under `parameters`, as one that every run gives",
            ));
        };
        if is_whole_path && !sample.starts_with('/') {
            return Err(ValueError::new(
                "this is not a path",
                "write only the path, like `/simple`",
            ));
        }

        let segments: Vec<&str> = sample.split('/').skip(1).collect();
        let has_reserved_character = sample.contains(['?', '<', '>', ':']);
        let has_forbidden_wildcard = key != "branches" && segments.contains(&"**");
        let has_forbidden_empty_segment = !is_whole_path && segments.contains(&"");
        if has_reserved_character || has_forbidden_wildcard || has_forbidden_empty_segment {
            return Err(ValueError::new(
                format!("this is not a plain value for `{key}`"),
                "write it with no URL, query or `**`",
            ));
        }
        Rule::parse(&format!("* {sample}"), Effect::Allow)?;
        self.check_segment_count(key, segments.len())
    }

    fn check_segment_count(&self, key: &str, count: usize) -> Result<(), ValueError> {
        if key == "repo"
            && let Some(expected) = self.preset.repo_segments
            && count != expected
        {
            return Err(ValueError::new(
                format!("a repository here is {expected} path segments"),
                "write it like `acme/site`, and declare its parameter with `{segments: 2}`",
            ));
        }
        if key == "number" && count != 1 {
            return Err(ValueError::new(
                "this is not one number",
                "write it like `42`",
            ));
        }
        Ok(())
    }
}
