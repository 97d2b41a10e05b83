//! `--with npm`: the registries and tokens in the user's own `.npmrc`, or else npm's default.

use std::{collections::BTreeMap, env, path::Path, sync::LazyLock};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use regex::{Captures, Regex};
use serde_json::json;

use super::{
    part::Part,
    programs::{ask, first_variable, settings_path},
    registry::{Login, Registry, not_found},
};
use crate::{config::Config, document, files, sandbox::User};

/// The variables from which npm, pnpm, both Yarns and Corepack take their registry.
const REGISTRY_VARIABLES: [&str; 4] = [
    "npm_config_registry",
    "YARN_REGISTRY",
    "YARN_NPM_REGISTRY_SERVER",
    "COREPACK_NPM_REGISTRY",
];

/// The keys and values of an `.npmrc`.
struct Settings(BTreeMap<String, String>);

pub fn npm(user: &User, config: &Config) -> Result<Part> {
    let variables = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"];
    let settings_file = settings_path(&variables, ".npmrc", user)?;
    let settings = Settings::read(&settings_file)?;
    let from_environment = first_variable(&["npm_config_registry", "NPM_CONFIG_REGISTRY"]);
    let chosen = from_environment
        .map(|(_, url)| url)
        .or_else(|| settings.0.get("registry").cloned());
    let is_own = chosen.is_some();
    // Last, as starting Node takes longer than all the rest of a run's start.
    let url = chosen
        .or_else(|| ask("npm", &["config", "get", "registry"], user))
        .ok_or_else(|| not_found("npm"))?;
    let main = settings.registry(&url, is_own)?;

    let bare_url = main.url().trim_end_matches('/');
    let mut variables = REGISTRY_VARIABLES
        .map(|name| format!("{name}={bare_url}"))
        .to_vec();
    let mut registries = vec![main];
    for (key, url) in &settings.0 {
        if key.starts_with('@') && key.ends_with(":registry") {
            let scoped = settings.registry(url, true)?;
            variables.push(format!("npm_config_{key}={}", scoped.url()));
            if registries.iter().all(|known| known.url() != scoped.url()) {
                registries.push(scoped);
            }
        }
    }

    let mut part = Part::new(json!({"sandbox": {"env": variables}}))?;
    for (index, registry) in registries.iter().enumerate() {
        let name = match index {
            0 => "npm".to_owned(),
            _ => format!("npm-{}", index + 1),
        };
        registry.add_to(&mut part, &name, json!({"name": "npm@2"}), config)?;
    }
    part.hide_unless_in_home(&settings_file, user);
    Ok(part)
}

impl Settings {
    fn read(path: &Path) -> Result<Self> {
        let bytes = files::if_present(files::read_bounded(path, document::MAX_BYTES))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let text = document::decode_text(&bytes.unwrap_or_default())
            .map_err(|error| error.in_file(path))?;
        Ok(Self::parse(&text, |name| env::var(name).ok()))
    }

    fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Self {
        static REFERENCE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\$\{([^${}?]+)\??\}").ok());

        let mut settings = BTreeMap::new();
        for line in text.split(['\r', '\n']).map(str::trim) {
            let Some((key, value)) = line.split_once('=') else {
                continue;
            };
            if line.starts_with(['#', ';']) {
                continue;
            }
            let mut value = unquote(value.trim()).to_owned();
            if value.contains("${")
                && let Some(reference) = &*REFERENCE
            {
                let look_up = |found: &Captures| variable(&found[1]).unwrap_or_default();
                value = reference.replace_all(&value, look_up).into_owned();
            }
            if !value.is_empty() {
                settings.insert(unquote(key.trim()).to_owned(), value);
            }
        }
        Self(settings)
    }

    fn registry(&self, url: &str, is_own: bool) -> Result<Registry> {
        let mut registry = Registry::parse(url, "npm", is_own)?;
        registry.login = registry.login.take().or(self.login_for(registry.url()));
        Ok(registry)
    }

    /// npm takes the login under the longest path that leads to the registry.
    fn login_for(&self, url: &str) -> Option<Login> {
        let (_scheme, location) = url.split_once("//")?;
        let mut location = location.trim_end_matches('/');
        loop {
            let login = self
                .login_under(&format!("//{location}/"))
                .or_else(|| self.login_under(&format!("//{location}")));
            if login.is_some() {
                return login;
            }
            location = location.rsplit_once('/')?.0;
        }
    }

    fn login_under(&self, prefix: &str) -> Option<Login> {
        let value = |key: &str| self.0.get(&format!("{prefix}:{key}"));
        let decoded = |key| String::from_utf8(BASE64_STANDARD.decode(value(key)?).ok()?).ok();
        if let Some(token) = value("_authToken") {
            return Some(Login::Bearer(token.clone()));
        }
        if let Some(pair) = decoded("_auth") {
            let (user, password) = pair.split_once(':')?;
            return Some(Login::Basic {
                user: user.into(),
                password: password.into(),
            });
        }
        Some(Login::Basic {
            user: value("username")?.clone(),
            password: decoded("_password")?,
        })
    }
}

/// A value without its quotes or, if it has none, without a comment after it.
fn unquote(value: &str) -> &str {
    for quote in ['"', '\''] {
        if let Some(inner) = value.strip_prefix(quote)
            && let Some((inner, _rest)) = inner.split_once(quote)
        {
            return inner;
        }
    }
    value.split(['#', ';']).next().unwrap_or(value).trim_end()
}
