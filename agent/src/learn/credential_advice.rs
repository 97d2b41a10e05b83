//! Suggests a credential, and a preset, for a host at which a learning run needs a key.
//!
//! The run chose the host, so this is only ever advice. Learning aims no secret anywhere.

use std::collections::BTreeSet;

use serde_json::json;

use crate::address::Authority;

/// A provider that has a preset.
struct Provider {
    name: &'static str,
    preset: &'static str,
    /// More keys of the preset. `REPOSITORY` stands for the one that the run asked for.
    preset_keys: &'static str,
    hosts: &'static [&'static str],
    variable: &'static str,
    inject: &'static str,
    /// Whether a path is this API's, on whichever host.
    has_path: fn(&str) -> bool,
}

const PROVIDERS: [Provider; 6] = [
    Provider {
        name: "anthropic",
        preset: "anthropic@2",
        preset_keys: "",
        hosts: &["api.anthropic.com"],
        variable: "ANTHROPIC_API_KEY",
        inject: "{header: x-api-key}",
        has_path: |path| path == "/v1/messages",
    },
    Provider {
        name: "openai",
        preset: "openai@2",
        preset_keys: "",
        hosts: &["api.openai.com"],
        variable: "OPENAI_API_KEY",
        inject: "bearer",
        has_path: |path| path == "/v1/responses" || path == "/v1/chat/completions",
    },
    Provider {
        name: "gemini",
        preset: "gemini@1",
        preset_keys: "",
        hosts: &["generativelanguage.googleapis.com"],
        variable: "GEMINI_API_KEY",
        inject: "{header: x-goog-api-key}",
        has_path: |path| {
            path.ends_with(":generateContent") || path.ends_with(":streamGenerateContent")
        },
    },
    Provider {
        name: "github",
        preset: "github@2",
        preset_keys: ", repo: REPOSITORY",
        hosts: &["github.com", "api.github.com"],
        variable: "GH_TOKEN",
        inject: "{basic: x-access-token}",
        has_path: |path| path.starts_with("/api/v3/repos/"),
    },
    Provider {
        name: "gitlab",
        preset: "gitlab@2",
        preset_keys: ", parts: [api], repo: REPOSITORY",
        hosts: &["gitlab.com"],
        variable: "GITLAB_TOKEN",
        inject: "bearer",
        has_path: |path| path.starts_with("/api/v4/"),
    },
    GITLAB_GIT,
];

/// GitLab's git takes the token in another form than its API does.
const GITLAB_GIT: Provider = Provider {
    name: "gitlab-git",
    preset: "gitlab@2",
    preset_keys: ", parts: [git], repo: REPOSITORY",
    hosts: &["gitlab.com"],
    variable: "GITLAB_TOKEN",
    inject: "{basic: oauth2}",
    has_path: |_| false,
};

/// The variable to suggest for a host that is not a provider's own. Naming a real key would invite
/// the user to send it wherever the run pointed.
const UNKNOWN_VARIABLE: &str = "YOUR_KEY";
const GIT_DISCOVERY: &str = "/info/refs";

/// Two lines of YAML that would give a host its key.
#[derive(PartialEq, Eq)]
pub struct CredentialAdvice {
    /// An entry for `credentials`.
    pub credential: String,
    /// An entry for `services` that has a preset. Without it, the learned service stays, and only
    /// names the credential.
    pub service: Option<String>,
}

impl CredentialAdvice {
    /// `header` is the credential header that Postern removed there, if any.
    pub fn for_host(
        authority: &Authority,
        header: Option<&str>,
        paths: &BTreeSet<&str>,
    ) -> Option<Self> {
        if let Some(provider) = find_provider(authority, paths) {
            return Some(provider.advice(authority, paths));
        }
        let inject = match header? {
            // A cookie is a session, and not a secret that the user could hand to Postern.
            "cookie" => return None,
            "authorization" => "bearer".to_owned(),
            header => format!("{{header: {header}}}"),
        };
        let hosts = json!(authority.to_string());
        Some(Self {
            credential: format!(
                "my-key: {{hosts: [{hosts}], secret: {{env: {UNKNOWN_VARIABLE}}}, \
                 inject: {inject}}}"
            ),
            service: None,
        })
    }
}

fn find_provider(authority: &Authority, paths: &BTreeSet<&str>) -> Option<&'static Provider> {
    let has_any_path = |provider: &&Provider| paths.iter().any(|path| (provider.has_path)(path));
    let is_only_git = paths.iter().any(|path| path.ends_with(GIT_DISCOVERY))
        && !PROVIDERS.iter().any(|provider| has_any_path(&provider));
    if is_only_git && GITLAB_GIT.is_at(authority) {
        return Some(&GITLAB_GIT);
    }
    let by_host = PROVIDERS.iter().find(|provider| provider.is_at(authority));
    by_host.or_else(|| PROVIDERS.iter().find(has_any_path))
}

impl Provider {
    fn is_at(&self, authority: &Authority) -> bool {
        authority.port == 443 && self.hosts.contains(&&*authority.host.text())
    }

    fn advice(&self, authority: &Authority, paths: &BTreeSet<&str>) -> CredentialAdvice {
        let Self {
            name,
            preset,
            inject,
            variable: placeholder,
            ..
        } = self;
        let mut hosts = self.hosts.join(", ");
        let mut variable = self.variable;
        let mut place = String::new();
        if !self.is_at(authority) {
            hosts = json!(authority.to_string()).to_string();
            variable = UNKNOWN_VARIABLE;
            place = format!("host: {}, ", json!(authority.host.text()));
            if authority.port != 443 {
                place += &format!("port: {}, ", authority.port);
            }
        }
        let repository = paths.iter().find_map(|path| repository_in(path));
        let repository = repository.as_deref().unwrap_or("OWNER/NAME");
        let keys = self.preset_keys.replace("REPOSITORY", repository);
        CredentialAdvice {
            credential: format!(
                "{name}: {{hosts: [{hosts}], secret: {{env: {variable}}}, inject: {inject}, \
                 placeholderEnv: {placeholder}}}"
            ),
            service: Some(format!(
                "{name}: {{{place}credential: {name}, preset: {{name: {preset}{keys}}}}}"
            )),
        }
    }
}

/// The repository that a path of git's, GitHub's or GitLab's names, if the name is a plain one.
fn repository_in(path: &str) -> Option<String> {
    let name = if let Some(name) = path.strip_suffix(GIT_DISCOVERY) {
        let name = name.strip_prefix('/')?;
        name.strip_suffix(".git").unwrap_or(name).to_owned()
    } else if let Some(rest) = path.strip_prefix("/api/v4/projects/") {
        rest.split('/').next()?.replace("%2F", "/")
    } else {
        let (_, rest) = path.split_once("/repos/")?;
        let owner_and_name: Vec<&str> = rest.split('/').take(2).collect();
        owner_and_name.join("/")
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    (name.contains('/') && name.bytes().all(is_plain)).then_some(name)
}
