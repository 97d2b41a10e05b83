//! What is noted of a model request while it is read. It holds nothing of the prompt.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::shapes::Role;
use crate::protocols::body_format::UnreadableBody;

/// The provider tool that stands for any URL from which the provider would fetch an input.
pub const URL_SOURCES: &str = "url_sources";
/// The model of a request that leaves the choice to the provider. Only `models: ["*"]` allows it.
pub const ANY_MODEL: &str = "*";
/// Postern's own names for provider tools.
pub const PROVIDER_TOOLS: [&str; 11] = [
    "background",
    "code_execution",
    "code_network",
    "external_services",
    "file_search",
    "image_generation",
    "mcp",
    "stored_prompts",
    URL_SOURCES,
    "web_fetch",
    "web_search",
];

/// The limit on each list here, and on the domains of one tool.
const MAX_ENTRIES: usize = 128;
const MAX_NAME_BYTES: usize = 256;

/// All that a policy has a say in.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Asks {
    /// The first is the model that the call is for.
    pub models: Vec<String>,
    /// The Google Cloud project that a call to Code Assist names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub provider_tools: BTreeSet<ToolUse>,
    /// Each by its path, such as `messages.content.new_field`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unknown_fields: BTreeSet<String>,
    /// The first, as no policy admits any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_type: Option<String>,
}

/// One use of a provider tool.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ToolUse {
    pub name: String,
    /// The only domains that the provider will reach for it. `None` if it may reach any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domains: Option<Vec<String>>,
}

/// What a request asks for, and what its size and its cost depend on.
#[derive(Debug, Default)]
pub struct Contents {
    pub asks: Asks,
    pub other_models: BTreeSet<String>,
    /// The domains that have been read for the provider tool that is being read.
    pub domains: Option<Vec<String>>,
    /// `u64::MAX` for a value that sets no limit, such as `-1`.
    pub max_output: Option<u64>,
    pub choices: Option<u64>,
    pub price_options: BTreeSet<String>,
    pub is_streamed: bool,
    pub is_open_ended: bool,
    pub has_stored_input: bool,
    pub files: u64,
    /// The bytes of the files that are images, which cost the same at any size.
    pub image_bytes: u64,
}

impl ToolUse {
    pub fn new(name: &str, domains: Option<Vec<String>>) -> Self {
        Self {
            name: name.into(),
            domains,
        }
    }
}

impl Contents {
    /// Notes a string that has a role.
    pub fn add_text(&mut self, role: Role, text: &str) -> Result<(), UnreadableBody> {
        let is_data_url = text.starts_with("data:");
        match role {
            Role::Text => Ok(()),
            Role::Model => self.add_model(text),
            Role::OtherModel => insert(&mut self.other_models, checked_model(text)?.into()),
            Role::AnyModel => insert(&mut self.other_models, ANY_MODEL.into()),
            Role::Project => {
                self.asks.project = Some(checked_name(text)?.into());
                Ok(())
            }
            Role::PriceOption => {
                insert(&mut self.price_options, checked_name(text)?.to_lowercase())
            }
            Role::DataUrl => self.add_file(text, !is_data_url),
            Role::Base64 => self.add_file(text, !is_data_url && text.contains(':')),
            Role::StoredId => {
                self.has_stored_input = true;
                self.add_url_source_if(text.contains(':'))
            }
            Role::CreateEvent if text == "response.create" => Ok(()),
            Role::CreateEvent => self.add_unknown_type(&["type"], text),
            // Protobuf's JSON may have a number in quotes.
            Role::MaxOutput | Role::Choices | Role::Stream => self.add_other(role, text),
            Role::Domains => Err("a tool's domains are not a list of names"),
        }
    }

    /// Notes a number, a boolean or a list that has a role, given as JSON.
    pub fn add_other(&mut self, role: Role, json: &str) -> Result<(), UnreadableBody> {
        match role {
            Role::MaxOutput => {
                let limit = json.parse().ok().filter(|limit| *limit > 0);
                self.max_output = self.max_output.max(Some(limit.unwrap_or(u64::MAX)));
            }
            Role::Choices => {
                let choices = json
                    .parse()
                    .map_err(|_| "its count of answers is not whole")?;
                self.choices = self.choices.max(Some(choices));
            }
            Role::Stream => self.is_streamed = json == "true",
            Role::Domains => self.domains = parse_domains(json)?,
            _ => return Err("a model, a file or an id is not given as text"),
        }
        Ok(())
    }

    pub fn add_model(&mut self, name: &str) -> Result<(), UnreadableBody> {
        let models = &mut self.asks.models;
        if !models.iter().any(|known| known == name) {
            if models.len() == MAX_ENTRIES {
                return Err(TOO_MANY_ENTRIES);
            }
            models.push(checked_model(name)?.into());
        }
        Ok(())
    }

    pub fn uses_tool(&self, name: &str) -> bool {
        let mut tools = self.asks.provider_tools.iter();
        tools.any(|tool| tool.name == name && tool.domains.is_none())
    }

    pub fn add_tool(&mut self, tool: ToolUse) -> Result<(), UnreadableBody> {
        insert(&mut self.asks.provider_tools, tool)
    }

    /// A policy may open an unknown tool by its type, unless that could be taken for a known one.
    pub fn add_unknown_tool(&mut self, path: &[&str], name: &str) -> Result<(), UnreadableBody> {
        if PROVIDER_TOOLS.contains(&name) {
            return self.add_unknown_type(path, name);
        }
        self.is_open_ended = true;
        self.add_tool(ToolUse::new(checked_name(name)?, None))
    }

    pub fn add_unknown_field(&mut self, path: &[&str], key: &str) -> Result<(), UnreadableBody> {
        // Otherwise the field `a.b` would pass where `b` is admitted within `a`.
        if key.contains('.') {
            return self.add_unknown_type(path, key);
        }
        let field = [path, &[checked_name(key)?]].concat().join(".");
        insert(&mut self.asks.unknown_fields, field)
    }

    pub fn add_unknown_type(&mut self, path: &[&str], what: &str) -> Result<(), UnreadableBody> {
        if self.asks.unknown_type.is_none() {
            let place = path.join(".");
            self.asks.unknown_type = Some(format!("{} in {place}", checked_name(what)?));
        }
        Ok(())
    }

    fn add_file(&mut self, text: &str, is_url: bool) -> Result<(), UnreadableBody> {
        self.files += 1;
        if text.starts_with("data:image/") {
            self.image_bytes += text.len() as u64;
        }
        self.add_url_source_if(is_url)
    }

    fn add_url_source_if(&mut self, is_url: bool) -> Result<(), UnreadableBody> {
        if is_url {
            self.add_tool(ToolUse::new(URL_SOURCES, None))?;
        }
        Ok(())
    }
}

const TOO_MANY_ENTRIES: UnreadableBody =
    "it names more than 128 models, provider tools, domains or unknown fields";

fn insert<T: Ord>(set: &mut BTreeSet<T>, entry: T) -> Result<(), UnreadableBody> {
    set.insert(entry);
    if set.len() > MAX_ENTRIES {
        return Err(TOO_MANY_ENTRIES);
    }
    Ok(())
}

fn checked_name(name: &str) -> Result<&str, UnreadableBody> {
    if name.len() > MAX_NAME_BYTES {
        return Err("a model, a tool or a field has a name of more than 256 bytes");
    }
    Ok(name)
}

/// A gateway may split a name at a comma and call each model, or put the name into a URL.
fn checked_model(name: &str) -> Result<&str, UnreadableBody> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"*+-./:=@[]_~".contains(&byte);
    if !name.bytes().all(is_plain) || name.contains("..") {
        return Err("a model's name has a space, a comma or another character that is not plain");
    }
    checked_name(name)
}

/// `None` for an empty list, which providers take for no restriction.
fn parse_domains(json: &str) -> Result<Option<Vec<String>>, UnreadableBody> {
    if json.len() > MAX_ENTRIES * MAX_NAME_BYTES {
        return Err(TOO_MANY_ENTRIES);
    }
    let domains: Vec<String> =
        serde_json::from_str(json).map_err(|_| "a tool's domains are not a list of names")?;
    if domains.len() > MAX_ENTRIES {
        return Err(TOO_MANY_ENTRIES);
    }
    Ok(Some(domains).filter(|domains| !domains.is_empty()))
}
