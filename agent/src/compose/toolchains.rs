//! `--with python`, `--with cargo` and `--with go`.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    part::Part,
    programs::{ask, first_variable, output_of, settings_path, users_program},
    registry::{Registry, not_found, problem},
};
use crate::{config::Config, document, files, sandbox::User};

const PYTHON_INDEX_VARIABLES: [&str; 3] = ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"];
/// The places from which a Go proxy may fetch for the run. None shows its logs to a stranger.
const GO_MODULES: [&str; 10] = [
    "bitbucket.org",
    "cloud.google.com",
    "github.com",
    "gitlab.com",
    "go.opentelemetry.io",
    "go.uber.org",
    "golang.org",
    "google.golang.org",
    "gopkg.in",
    "k8s.io",
];

pub fn python(user: &User, config: &Config) -> Result<Part> {
    let from_pip = |arguments: &[&str]| {
        let mut python = users_program("python3", user)?;
        // The width keeps a URL in the help on one line.
        python
            .args(["-m", "pip"])
            .args(arguments)
            .env("COLUMNS", "9999");
        output_of(&mut python)
    };
    let chosen = first_variable(&PYTHON_INDEX_VARIABLES)
        .map(|(_, url)| url)
        .or_else(|| index_in_pip_settings(&from_pip(&["config", "list"])?));
    let is_own = chosen.is_some();
    let url = chosen
        .or_else(|| url_after(&from_pip(&["install", "--help"])?, "--index-url"))
        .or_else(|| url_after(&ask("uv", &["help", "sync"], user)?, "--default-index <"))
        .ok_or_else(|| not_found("pip"))?;

    let registry = Registry::parse(&url, "pip", is_own)?;
    let url = registry.url();
    let variables = [
        format!("PIP_INDEX_URL={url}"),
        format!("UV_DEFAULT_INDEX={url}"),
        "PIP_DISABLE_PIP_VERSION_CHECK=1".into(),
    ];
    let mut part = Part::new(json!({"sandbox": {"env": variables}}))?;
    registry.add_to(&mut part, "python", json!({"name": "python@2"}), config)?;
    Ok(part)
}

/// `listing` is what `pip config list` prints.
fn index_in_pip_settings(listing: &str) -> Option<String> {
    ["install.index-url=", "global.index-url="]
        .iter()
        .find_map(|key| listing.lines().find_map(|line| line.strip_prefix(key)))
        .map(|url| url.trim_matches(['\'', '"']).to_owned())
}

/// The first URL after `marker` in a program's help.
fn url_after(help: &str, marker: &str) -> Option<String> {
    let (_, rest) = help.split_once(marker)?;
    let url = &rest[rest.find("https://")?..];
    url.split([' ', '\n', ')', '>']).next().map(Into::into)
}

pub fn go(user: &User, config: &Config) -> Result<Part> {
    let settings = ask("go", &["env", "GOPROXY", "GOSUMDB"], user);
    let settings = settings.ok_or_else(|| not_found("go"))?;
    let mut lines = settings.lines();
    let proxy = lines.next().and_then(|list| list.split([',', '|']).next());
    let checksums = lines.next().unwrap_or("off");

    let is_own = ask("go", &["env", "-changed", "GOPROXY"], user).is_some();
    let registry = Registry::parse(proxy.unwrap_or_default(), "go", is_own)?;
    let checksum_host = checksums.split(['+', ' ']).next();
    let preset = json!({
        "name": "go@1",
        "modules": GO_MODULES,
        "checksumHost": checksum_host.filter(|host| *host != "off"),
    });
    let variables = [
        format!("GOPROXY={}", registry.url()),
        format!("GOSUMDB={checksums}"),
    ];
    let mut part = Part::new(json!({"sandbox": {"env": variables}}))?;
    registry.add_to(&mut part, "go", preset, config)?;
    Ok(part)
}

pub fn cargo(user: &User, config: &Config) -> Result<Part> {
    let cargo_home = settings_path(&["CARGO_HOME"], ".cargo", user)?;
    let settings_file = cargo_home.join("config.toml");
    let bytes = files::if_present(files::read_bounded(&settings_file, document::MAX_BYTES))?;
    let text = document::decode_text(&bytes.unwrap_or_default())?;
    // The parser's message could quote a token.
    let settings: toml::Table = text
        .parse()
        .ok()
        .with_context(|| format!("{} is not valid TOML", settings_file.display()))?;

    let mut part = Part::new(json!({}))?;
    let registry = match mirror_in(&settings) {
        Some(index) => {
            let url = index.strip_prefix("sparse+").ok_or_else(|| {
                problem("cargo's registry is not a sparse index, which Postern needs".into())
            })?;
            let registry = Registry::parse(url, "cargo", true)?;
            // Cargo takes a mirror only from a file.
            let may_hold_token = registry.login.is_some() || text.contains("token");
            if may_hold_token || !cargo_home.starts_with(&user.home) {
                part.notices.push(format!(
                    "the run's cargo cannot use {}, which may hold a token or is outside your \
                     home. Name the mirror in the project's .cargo/config.toml",
                    settings_file.display()
                ));
            } else {
                let variable = format!("CARGO_HOME={}", cargo_home.display());
                let sandbox = json!({"read": [settings_file], "env": [variable]});
                part.spec.sandbox = Some(serde_json::from_value(sandbox)?);
            }
            registry
        }
        None => {
            let index = cargos_default_index(user).ok_or_else(|| not_found("cargo"))?;
            Registry::parse(&index, "cargo", false)?
        }
    };
    registry.add_to(&mut part, "cargo", json!({"name": "cargo@2"}), config)?;
    Ok(part)
}

/// The index that replaces cargo's default registry.
fn mirror_in(settings: &toml::Table) -> Option<&str> {
    let text_at =
        |table: &str, name: &str, key: &str| settings.get(table)?.get(name)?.get(key)?.as_str();
    let name = text_at("source", "crates-io", "replace-with")?;
    text_at("source", name, "registry").or_else(|| text_at("registries", name, "index"))
}

/// No command of cargo's prints its default registry, but the error for a failed download does. The
/// proxy's scheme is one that cargo refuses before it connects to anything.
fn cargos_default_index(user: &User) -> Option<String> {
    let empty_home = tempfile::tempdir().ok()?;
    let mut cargo = users_program("cargo", user)?;
    cargo
        .args(["info", "--color", "never", "libc"])
        .env("CARGO_HOME", empty_home.path())
        .env("CARGO_HTTP_PROXY", "none://none")
        .env("CARGO_NET_RETRY", "0")
        .stderr(Stdio::piped());
    let message = String::from_utf8(cargo.output().ok()?.stderr).ok()?;
    let mut quoted_texts = message.split('`');
    let index = quoted_texts.find_map(|text| text.strip_suffix("/config.json"))?;
    Some(index.into())
}
