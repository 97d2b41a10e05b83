//! Judging what a model request asks for.

use super::{
    contents::{Asks, ToolUse},
    project,
    spec::{ModelSpec, ProviderToolSpec, is_plain_domain},
};
use crate::{
    error::{ErrorCode, ProxyError},
    protocols::protocol::is_subset,
    rules::rule::Glob,
    text::quoted,
};

/// How many unknown fields a refusal names.
const MAX_NAMED_FIELDS: usize = 8;

/// A service's `model` key, once it is checked.
pub struct ModelRules {
    pub spec: ModelSpec,
    /// `None` allows every model.
    models: Option<Vec<Glob>>,
}

impl ModelRules {
    pub fn new(spec: &ModelSpec) -> Self {
        let glob = |pattern: &String| Glob::new(pattern, |literal| literal.into());
        let patterns = spec.models.as_ref();
        Self {
            models: patterns.map(|patterns| patterns.iter().map(glob).collect()),
            spec: spec.clone(),
        }
    }

    /// The error's cause quotes only names from the request, so the run may be told.
    pub fn judge(&self, asks: &Asks) -> Result<(), ProxyError> {
        project::judge(asks, self.spec.project.as_deref())?;
        let refuse = |code, cause| Err(ProxyError::in_own_message(code, cause));
        if let Some(model) = asks.models.iter().find(|model| !self.allows_model(model)) {
            return refuse(
                ErrorCode::ModelNotAllowed,
                format!("the model {}", quoted(model)),
            );
        }
        for tool in &asks.provider_tools {
            let name = quoted(&tool.name);
            let cause = match self.spec.provider_tools.get(&tool.name) {
                None => format!("it needs the provider tool {name}"),
                Some(ProviderToolSpec {
                    domains: Some(allowed),
                }) if !is_confined(tool, allowed) => {
                    format!("{name} must be confined to {}", allowed.join(", "))
                }
                Some(_) => continue,
            };
            return refuse(ErrorCode::ProviderToolNotAllowed, cause);
        }
        if let Some(unknown) = &asks.unknown_type {
            return refuse(
                ErrorCode::UnknownModelField,
                format!("Postern does not know {}", quoted(unknown)),
            );
        }
        let fields = asks.unknown_fields.iter();
        let unadmitted = fields.filter(|field| !self.spec.extra_fields.contains(field));
        let named: Vec<String> = unadmitted
            .take(MAX_NAMED_FIELDS)
            .map(|field| quoted(field))
            .collect();
        if !named.is_empty() {
            return refuse(
                ErrorCode::UnknownModelField,
                format!("the field {}", named.join(" and ")),
            );
        }
        Ok(())
    }

    fn allows_model(&self, model: &str) -> bool {
        let matches = |pattern: &Glob| pattern.matches(model.as_bytes());
        self.models
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(matches))
    }
}

fn is_confined(tool: &ToolUse, allowed: &[String]) -> bool {
    let is_allowed = |entry: &String| allowed.iter().any(|domain| is_within(entry, domain));
    tool.domains
        .as_ref()
        .is_some_and(|entries| entries.iter().all(is_allowed))
}

/// `entry` is a domain from a request, which a path may follow.
fn is_within(entry: &str, domain: &str) -> bool {
    let (host, path) = entry.split_once('/').unwrap_or((entry, ""));
    // A provider might split an entry at a comma or a space.
    let is_plain_path = path
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._/*~%".contains(&byte));
    let dotted_host = format!(".{host}").to_ascii_lowercase();
    let dotted_domain = format!(".{domain}").to_ascii_lowercase();
    is_plain_domain(host) && is_plain_path && dotted_host.ends_with(&dotted_domain)
}

/// Whether `new` allows nothing that `old` does not.
pub fn only_narrows(old: &ModelSpec, new: &ModelSpec) -> bool {
    // Taken apart, so that a new key cannot be forgotten here.
    let ModelSpec {
        api,
        base_path,
        project,
        models,
        provider_tools,
        extra_fields,
    } = new;
    let tools_only_narrow = provider_tools.iter().all(|(name, tool)| {
        let before = old.provider_tools.get(name);
        before.is_some_and(|before| is_no_wider(&tool.domains, &before.domains))
    });
    *api == old.api
        && *base_path == old.base_path
        && *project == old.project
        && is_no_wider(models, &old.models)
        && tools_only_narrow
        && is_subset(extra_fields, &old.extra_fields)
}

/// For lists where `None` allows everything.
fn is_no_wider(new: &Option<Vec<String>>, old: &Option<Vec<String>>) -> bool {
    match (new, old) {
        (_, None) => true,
        (None, Some(_)) => false,
        (Some(new), Some(old)) => is_subset(new, old),
    }
}
