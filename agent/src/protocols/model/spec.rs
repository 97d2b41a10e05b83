//! A service's `model` key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{api::Api, contents::PROVIDER_TOOLS, project::check_project};
use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    rules::{Effect, rule::Rule},
    text::quoted,
};

/// The provider tools whose domains some provider enforces.
const TOOLS_WITH_DOMAINS: [&str; 3] = ["code_network", "web_fetch", "web_search"];

/// The models that a run may call, and what it may have their provider do.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ModelSpec {
    pub api: Option<Api>,
    /// What comes before the API's routes, such as `/v1`. By default, what the provider has.
    pub base_path: Option<String>,
    /// The one Google Cloud project that a call may name. Only for `codeassist`, which needs it.
    pub project: Option<String>,
    /// Names in which `*` stands for any text. All models by default.
    pub models: Option<Vec<String>>,
    /// What the provider may do for the run, such as `web_search`. Nothing by default.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub provider_tools: BTreeMap<String, ProviderToolSpec>,
    /// Fields that Postern does not know, and that may pass unread.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_fields: Vec<String>,
}

/// The terms on which one provider tool may be used.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderToolSpec {
    /// The request must confine the tool to these domains or their subdomains.
    pub domains: Option<Vec<String>>,
}

impl ModelSpec {
    /// `None` if the key has a mistake.
    pub(super) fn base_path(&self) -> Option<&str> {
        let path = self
            .base_path
            .as_deref()
            .or(self.api?.default_base_path())?;
        Some(path.trim_end_matches('/'))
    }

    pub(super) fn check(&self, field: &FieldPath, diagnostics: &mut Diagnostics) {
        if self.api.is_none() {
            diagnostics.add(
                &field.key("api"),
                "the host's API is not named",
                "write one of anthropic, openai, gemini, bedrock, vertex, azure or codeassist",
            );
        } else if let Some(path) = self.base_path() {
            diagnostics.check(&field.key("basePath"), check_base_path(path));
        } else {
            diagnostics.add(
                &field.key("basePath"),
                "Vertex needs the path of your project",
                "write it like `/v1/projects/acme/locations/us-east5`",
            );
        }
        diagnostics.parse_each(&field.key("extraFields"), &self.extra_fields, check_field);
        diagnostics.check(&field.key("project"), self.check_project_key());
        self.check_choices(field, diagnostics);
    }

    fn check_project_key(&self) -> Result<(), ValueError> {
        let needs_project = self.api == Some(Api::Codeassist);
        match (&self.project, needs_project) {
            (Some(project), true) => check_project(project),
            (None, true) => Err(ValueError::new(
                "Code Assist needs the id of your Google Cloud project",
                "write it like `project: acme-123`",
            )),
            (Some(_), false) => Err(ValueError::new(
                "only `codeassist` takes a project",
                "remove it",
            )),
            (None, false) => Ok(()),
        }
    }

    /// Checks `models` and `providerTools`, which a preset also takes.
    pub fn check_choices(&self, field: &FieldPath, diagnostics: &mut Diagnostics) {
        let models = self.models.as_deref().unwrap_or_default();
        diagnostics.parse_each(&field.key("models"), models, check_model);
        for (name, tool) in &self.provider_tools {
            let Some(domains) = &tool.domains else {
                continue;
            };
            let field = field.key("providerTools").key(name).key("domains");
            if !TOOLS_WITH_DOMAINS.contains(&name.as_str()) {
                diagnostics.add(
                    &field,
                    format!("no provider confines {} to domains", quoted(name)),
                    "remove `domains`, or the whole tool",
                );
            } else if domains.is_empty() {
                diagnostics.add(
                    &field,
                    "no domain is listed",
                    "list one, or remove the tool",
                );
            }
            diagnostics.parse_each(&field, domains, check_domain);
        }
    }

    /// The names under `providerTools` that are not Postern's own, and so must be a tool's `type`.
    pub fn unknown_tools(&self) -> impl Iterator<Item = &String> {
        let names = self.provider_tools.keys();
        names.filter(|name| !PROVIDER_TOOLS.contains(&name.as_str()))
    }

    /// Adds what a service says beside its preset.
    pub fn add(&mut self, more: Self) {
        let Self {
            api,
            base_path,
            project,
            models,
            provider_tools,
            extra_fields,
        } = more;
        self.api = self.api.or(api);
        self.base_path = base_path.or(self.base_path.take());
        self.project = self.project.take().or(project);
        self.models = models.or(self.models.take());
        self.provider_tools.extend(provider_tools);
        self.extra_fields.splice(..0, extra_fields);
    }
}

fn check_base_path(path: &str) -> Result<(), ValueError> {
    if !(path.is_empty() || path.starts_with('/')) || path.contains(['?', '$']) {
        return Err(ValueError::new(
            "this is not a plain path",
            "write it like `/v1`",
        ));
    }
    Rule::parse(&format!("POST {path}/messages"), Effect::Allow).map(drop)
}

fn check_model(pattern: &str) -> Result<(), ValueError> {
    if pattern.is_empty() || pattern.contains([' ', ',', '$']) {
        return Err(ValueError::new(
            format!("{} is not one model's name", quoted(pattern)),
            "write one to an item, like `claude-sonnet-*`",
        ));
    }
    Ok(())
}

fn check_field(path: &str) -> Result<(), ValueError> {
    if path.split('.').any(str::is_empty) || path.contains([' ', ',', '[']) || path == "*" {
        return Err(ValueError::new(
            format!("{} is not a field's path", quoted(path)),
            "write it as the refusal did, like `top_k` or `messages.content.new_field`",
        ));
    }
    Ok(())
}

fn check_domain(domain: &str) -> Result<(), ValueError> {
    if !is_plain_domain(domain) {
        return Err(ValueError::new(
            format!("{} is not a domain", quoted(domain)),
            "write it like `docs.rs`, which covers its subdomains, with no `*`, scheme or path",
        ));
    }
    Ok(())
}

pub(super) fn is_plain_domain(domain: &str) -> bool {
    domain.split('.').all(|label| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}
