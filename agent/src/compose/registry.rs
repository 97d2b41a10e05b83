//! Turning the URL of a package registry into a service.

use anyhow::{Result, anyhow};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use url::Url;

use super::part::{Part, upstream_for_own_server};
use crate::{config::Config, rules::parameters::BadParameters};

/// A package registry, as the user's package manager names it.
pub struct Registry {
    /// Without a user or a password.
    url: Url,
    pub login: Option<Login>,
    /// Whether the user chose it, and it is not the package manager's default.
    is_own: bool,
}

/// What the user signs in to a registry with.
pub enum Login {
    Bearer(String),
    Basic { user: String, password: String },
}

impl Registry {
    /// `manager` names the package manager in an error, which never quotes the URL: it may hold a
    /// password.
    pub fn parse(text: &str, manager: &str, is_own: bool) -> Result<Self> {
        let url = Url::parse(text).ok();
        let mut url = url
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
            .ok_or_else(|| problem(format!("{manager}'s registry is not an HTTP URL")))?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = url.password().map(|password| Login::Basic {
            user: decode(url.username()),
            password: decode(password),
        });
        // Neither can fail, as the URL has a host.
        let _ = url.set_password(None);
        let _ = url.set_username("");
        Ok(Self { url, login, is_own })
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Adds the service `name` to `part`, with its credential. `preset` gets the key `index`.
    pub fn add_to(
        &self,
        part: &mut Part,
        name: &str,
        mut preset: Value,
        config: &Config,
    ) -> Result<()> {
        let host = self.url.host_str().unwrap_or_default();
        let port = self.url.port_or_known_default();
        let is_cleartext = self.url.scheme() == "http";
        let upstream = self.is_own.then(|| upstream_for_own_server(host, config));
        let index = self.url.path().trim_end_matches('/');
        if !index.is_empty() {
            preset["index"] = index.into();
        }
        let mut service = json!({
            "host": host.trim_matches(['[', ']']),
            "port": self.url.port().or(port.filter(|_| is_cleartext)),
            "cleartext": is_cleartext,
            "preset": preset,
        });

        if let Some(login) = &self.login {
            let (inject, secret) = match login {
                Login::Bearer(token) => (json!("bearer"), token),
                Login::Basic { user, password } => (json!({"basic": user}), password),
            };
            let variable = format!("{}_REGISTRY_TOKEN", name.to_uppercase().replace('-', "_"));
            let credential = json!({
                "hosts": [format!("{host}:{}", port.unwrap_or_default())],
                "secret": {"env": variable},
                "inject": inject,
                "cleartext": is_cleartext,
                "upstream": upstream,
            });
            let credentials = &mut part.spec.credentials;
            credentials.insert(name.into(), serde_json::from_value(credential)?);
            part.secrets.insert(variable, secret.clone().into());
            service["credential"] = name.into();
        } else {
            service["upstream"] = json!(upstream);
        }
        let services = &mut part.spec.services;
        services.insert(name.into(), serde_json::from_value(service)?);
        Ok(())
    }
}

/// The error for a package manager that does not say which registry it uses.
pub fn not_found(manager: &str) -> anyhow::Error {
    problem(format!(
        "cannot ask {manager} for its registry: put {manager} on your PATH, or write the preset \
         in a policy file"
    ))
}

pub fn problem(message: String) -> anyhow::Error {
    anyhow!(BadParameters(vec![message]))
}
