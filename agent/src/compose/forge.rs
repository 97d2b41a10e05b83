//! `--with github` and `--with gitlab`.
//!
//! The git remote gives the repository. It never gives the host to which the token goes.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    git_remote::{Remote, remotes},
    part::{Part, upstream_for_own_server},
    programs::{ask, first_variable, output_of, users_program},
};
use crate::{
    config::Config, policy::spec::Access, rules::parameters::BadParameters, sandbox::User,
    text::quoted,
};

const GITHUB_HOST: &str = "github.com";
const GITLAB_HOST: &str = "gitlab.com";

/// What the user asked of a forge.
pub struct Request<'a> {
    pub access: Access,
    /// The value of `--repo`.
    pub repository: Option<&'a str>,
    pub user: &'a User,
    pub config: &'a Config,
}

/// One repository on a forge.
struct Target {
    /// The forge's name in `--with`.
    forge: &'static str,
    host: String,
    repository: String,
    /// The settings that make git use HTTPS for the repository's other URLs.
    git_config: Vec<String>,
    /// `None` for the public forge.
    upstream: Option<Value>,
}

/// A forge's token, by the environment variable that usually holds it.
struct Token {
    variable: String,
    /// `None` if the variable is set. Otherwise it came from the forge's own program.
    value: Option<String>,
}

pub fn github(request: &Request) -> Result<Part> {
    let target = Target::find("github", GITHUB_HOST, "GH_HOST", request)?;
    let host = target.host.as_str();
    let (hosts, variables) = if host == GITHUB_HOST {
        (vec![host, "api.github.com"], ["GH_TOKEN", "GITHUB_TOKEN"])
    } else {
        (
            vec![host],
            ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"],
        )
    };
    let token = Token::find(&variables, || {
        ask("gh", &["auth", "token", "--hostname", host], request.user)
    });

    let mut credentials = json!({});
    let preset = json!({"name": "github@2", "access": request.access});
    let service = target.service(preset, token.as_ref().map(|_| "github"));
    if let Some(token) = &token {
        credentials["github"] = json!({
            "hosts": hosts,
            "secret": {"env": token.variable},
            "inject": {"basic": "x-access-token"},
            "placeholderEnv": variables[0],
            "upstream": target.upstream,
        });
    }
    let mut part = Part::new(json!({
        "credentials": credentials,
        "services": {"github": service},
        "sandbox": {
            "gitConfig": target.git_config,
            "env": [format!("GH_HOST={host}"), "GH_NO_UPDATE_NOTIFIER=1", "GH_TELEMETRY=false"],
        },
    }))?;
    hide_settings(&mut part, "GH_CONFIG_DIR", "gh", request.user);
    let remedy = format!("set {}, or run `gh auth login`", variables[0]);
    target.complete(part, token, request.access, &remedy)
}

pub fn gitlab(request: &Request) -> Result<Part> {
    let target = Target::find("gitlab", GITLAB_HOST, "GITLAB_HOST", request)?;
    let host = target.host.as_str();
    let token = Token::find(&["GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"], || {
        let mut glab = users_program("glab", request.user)?;
        glab.args(["config", "get", "token", "--host", host]);
        output_of(glab.env("GLAB_CHECK_UPDATE", "false"))
    });

    let mut credentials = json!({});
    let mut services = json!({});
    // The API and git take a token in different forms.
    for (name, part, inject) in [
        ("gitlab", "api", json!("bearer")),
        ("gitlab-git", "git", json!({"basic": "oauth2"})),
    ] {
        let preset = json!({"name": "gitlab@2", "access": request.access, "parts": [part]});
        services[name] = target.service(preset, token.as_ref().map(|_| name));
        if let Some(token) = &token {
            credentials[name] = json!({
                "hosts": [host],
                "secret": {"env": token.variable},
                "inject": inject,
                "placeholderEnv": "GITLAB_TOKEN",
                "upstream": target.upstream,
            });
        }
    }
    let mut part = Part::new(json!({
        "credentials": credentials,
        "services": services,
        "sandbox": {
            "gitConfig": target.git_config,
            "env": [format!("GITLAB_HOST={host}"), "GLAB_CHECK_UPDATE=false", "GLAB_SEND_TELEMETRY=false"],
        },
    }))?;
    hide_settings(&mut part, "GLAB_CONFIG_DIR", "glab-cli", request.user);
    let remedy = "set GITLAB_TOKEN, or run `glab auth login`";
    target.complete(part, token, request.access, remedy)
}

/// Hides the settings of the forge's own program, which are in `variable` or in the usual `folder`.
fn hide_settings(part: &mut Part, variable: &str, folder: &str, user: &User) {
    let usual = match first_variable(&["XDG_CONFIG_HOME"]) {
        Some((_, path)) => PathBuf::from(path),
        None => user.home.join(".config"),
    };
    let chosen = first_variable(&[variable]).map(|(_, path)| path.into());
    part.hide_unless_in_home(&chosen.unwrap_or(usual.join(folder)), user);
}

impl Target {
    /// The host is the public forge's, or the one in the user's `host_variable`.
    fn find(
        forge: &'static str,
        public_host: &str,
        host_variable: &str,
        request: &Request,
    ) -> Result<Self> {
        let host = match first_variable(&[host_variable]) {
            Some((_, value)) => {
                let host = value.trim_start_matches("https://").trim_end_matches('/');
                host.to_lowercase()
            }
            None => public_host.to_owned(),
        };
        let remotes = remotes(request.user);
        let remote = match request.repository {
            Some(wanted) => remotes.iter().find(|remote| remote.repository == wanted),
            None => remotes.iter().find(|remote| is_on(remote, &host)),
        };
        let found = remote.map(|remote| remote.repository.as_str());
        let Some(repository) = request.repository.or(found) else {
            bail!(BadParameters(vec![format!(
                "--with {forge} finds no git remote on {host}: give --repo OWNER/NAME, or set \
                 {host_variable} to your own server"
            )]));
        };
        check_repository(repository)?;

        let name = host.split(':').next().unwrap_or(&host);
        let mut prefixes = vec![format!("git@{name}:"), format!("ssh://git@{name}/")];
        prefixes.extend(remote.and_then(|remote| remote.other_prefix.clone()));
        prefixes.sort();
        prefixes.dedup();
        let rewrite = |prefix| format!("url.https://{host}/.insteadOf={prefix}");
        Ok(Self {
            forge,
            repository: repository.to_owned(),
            git_config: prefixes.iter().map(rewrite).collect(),
            upstream: (host != public_host).then(|| upstream_for_own_server(name, request.config)),
            host,
        })
    }

    fn service(&self, mut preset: Value, credential: Option<&str>) -> Value {
        preset["repo"] = self.repository.as_str().into();
        let mut service = json!({"preset": preset, "credential": credential});
        if let Some(upstream) = &self.upstream {
            let (name, port) = self.host.split_once(':').unwrap_or((&self.host, ""));
            service["host"] = name.into();
            service["port"] = port.parse::<u16>().ok().into();
            // A credential has its own.
            if credential.is_none() {
                service["upstream"] = upstream.clone();
            }
        }
        service
    }

    /// Adds the token and the notice. `remedy` says how to get a token.
    fn complete(
        &self,
        mut part: Part,
        token: Option<Token>,
        access: Access,
        remedy: &str,
    ) -> Result<Part> {
        let Self { forge, host, .. } = self;
        let rights = match access {
            Access::Read => "read",
            Access::Comment => "read and comment on",
            Access::Write => "push branches under agent/ to",
        };
        let mut notice = format!("the run may {rights} {host}/{}", self.repository);
        match token {
            Some(Token { variable, value }) => {
                if let Some(value) = value {
                    part.secrets.insert(variable, value.into());
                }
            }
            None if access == Access::Read => {
                notice += &format!(", if it is public. For a private one, {remedy}");
            }
            None => bail!(BadParameters(vec![format!(
                "--with {forge} finds no token for {host}: {remedy}"
            )])),
        }
        part.notices.push(notice);
        Ok(part)
    }
}

impl Token {
    fn find(variables: &[&str; 2], ask_program: impl FnOnce() -> Option<String>) -> Option<Self> {
        if let Some((variable, _)) = first_variable(variables) {
            return Some(Self {
                variable,
                value: None,
            });
        }
        Some(Self {
            variable: variables[0].into(),
            value: Some(ask_program()?),
        })
    }
}

/// An SSH URL does not have the port of HTTPS, and GitHub and GitLab also take SSH at other names.
fn is_on(remote: &Remote, host: &str) -> bool {
    let name = host.split(':').next().unwrap_or(host);
    let ssh_names = [name.into(), format!("ssh.{name}"), format!("altssh.{name}")];
    remote.host == host || (remote.other_prefix.is_some() && ssh_names.contains(&remote.host))
}

/// In a policy, `*` and `${` in a repository's name would stand for other repositories.
fn check_repository(repository: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte);
    ensure!(
        repository.bytes().all(is_plain) && repository.contains('/'),
        BadParameters(vec![format!(
            "{} is not the name of one repository: give --repo OWNER/NAME",
            quoted(repository)
        )])
    );
    Ok(())
}
