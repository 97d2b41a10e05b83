//! A profile's file. `docs/agents.md` explains it to users.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    policy::{
        check_version, read_name,
        spec::{InjectSpec, PolicySpec, ServiceSpec},
    },
    text::quoted,
};

/// The port of an account's service, unless it names another.
pub const HTTPS_PORT: u16 = 443;

/// Files by their paths in the run's home.
pub type FileSpecs = BTreeMap<PathBuf, FileSpec>;

/// What one agent needs in order to work in a run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProfileSpec {
    /// Always 1.
    pub version: Option<u32>,
    /// The name of the agent's command.
    pub program: String,
    /// These go before the user's, if the command is `program`.
    pub arguments: Vec<String>,
    /// Paths in the user's home that the run may read, if they exist.
    pub read: Vec<PathBuf>,
    /// Folders in the run's home that last until the next run in the same working directory.
    pub keep: Vec<PathBuf>,
    /// A value that starts with `~/` is a path in the run's home.
    pub variables: BTreeMap<String, String>,
    /// Variables that the run gets from the user, if they are set.
    pub pass_variables: Vec<String>,
    pub files: FileSpecs,
    /// For each provider, the first account that the user has is used.
    pub accounts: Vec<AccountSpec>,
    /// What the agent needs besides its accounts.
    pub policy: PolicySpec,
}

/// A file in a kept folder, which is written before each run.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum FileSpec {
    /// The file's content, unless the file exists.
    Text(String),
    /// Members to set in the file, or with `null` to remove, as in a JSON merge patch.
    Json(Map<String, Value>),
}

/// One way in which the agent can pay for a model: a key in a variable, or a login in a file.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AccountSpec {
    /// The name of the credential and of the service in the policy.
    pub provider: String,
    /// The user's environment variable that holds the key.
    pub key: Option<String>,
    pub login: Option<LoginSpec>,
    pub inject: Option<InjectSpec>,
    /// The key or the login's token goes to this service's `host`, and nowhere else.
    pub service: ServiceSpec,
    /// Keys of the service's preset whose values differ from user to user.
    pub preset_keys: BTreeMap<String, PresetKeySpec>,
    pub base_url: Option<BaseUrlSpec>,
    /// Set only with this account, for its placeholders.
    pub variables: BTreeMap<String, String>,
    /// Written only with this account.
    pub files: FileSpecs,
}

/// Where the value of one key of a preset comes from.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PresetKeySpec {
    /// The user's environment variables. The first that is set has the value.
    pub variables: Vec<String>,
    /// How to ask the provider, if none is set.
    pub ask: Option<AskSpec>,
}

/// A POST to the service's host, with the login's token as a bearer token.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AskSpec {
    pub path: String,
    /// The request's body.
    pub json: Map<String, Value>,
    /// The member of the answer that holds the value, such as `/project`.
    pub member: String,
}

/// The variable in which the user may name a gateway, in place of the service's host.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BaseUrlSpec {
    pub variable: String,
    /// What the agent adds to that URL before the API's routes, such as `/v1`.
    pub append: String,
}

/// The JSON file in which the agent stores the user's login. Its members are named by JSON
/// pointers, such as `/tokens/access`.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoginSpec {
    /// It may start with `~` or with `${VARIABLE:-DEFAULT}`.
    pub file: String,
    /// The member that holds the access token, or a key.
    pub token: String,
    pub refresh: Option<RefreshSpec>,
    pub placeholder: Option<PlaceholderSpec>,
}

/// How the agent itself would renew the login, with OAuth's refresh grant.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RefreshSpec {
    pub url: String,
    pub encoding: Encoding,
    pub client_id: String,
    /// The text that comes before the client's secret, in the scripts beside the program.
    pub client_secret_after: Option<String>,
    /// The member that holds the refresh token.
    pub refresh_token: String,
    /// The member that holds the time of expiry, in milliseconds. Without it, the token is a JWT.
    pub expires_at: Option<String>,
    /// The member that lists the scopes to ask for.
    pub scopes: Option<String>,
    /// The member that gets a new ID token.
    pub id_token: Option<String>,
    /// The member that gets the time of the refresh, as in RFC 3339.
    pub refreshed_at: Option<String>,
    /// What the agent holds during a refresh, in its order.
    pub locks: Vec<LockSpec>,
    /// What it also holds while it writes the file.
    pub write_locks: Vec<LockSpec>,
}

/// The form of a refresh request's body.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Encoding {
    #[default]
    Form,
    Json,
}

/// A lock between the agent's processes. Its path is written like a login's `file`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum LockSpec {
    /// Held with `flock`.
    File(String),
    /// Held by making the folder.
    Folder(String),
}

/// The file that makes the agent in the run believe that it is logged in.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PlaceholderSpec {
    /// Its path in the run's home.
    pub file: PathBuf,
    pub json: Map<String, Value>,
    /// Members of the real file that are no secret, such as the name of a plan.
    pub copy: Vec<String>,
    /// Members that hold a JWT, each with the claims to copy into an unsigned one.
    pub copy_claims: BTreeMap<String, Vec<String>>,
}

impl ProfileSpec {
    pub fn check(&self, diagnostics: &mut Diagnostics) {
        let root = FieldPath::root();
        check_version(self.version, diagnostics);
        if self.program.is_empty() || self.program.contains('/') {
            let problem = "the agent's command is not named";
            diagnostics.add(&root.key("program"), problem, "write it with no folder");
        }
        for (key, paths) in [("read", &self.read), ("keep", &self.keep)] {
            for (index, path) in paths.iter().enumerate() {
                diagnostics.check(&root.key(key).item(index), check_home_path(path));
            }
        }
        for (index, folder) in self.keep.iter().enumerate() {
            let around = self.keep.iter().filter(|other| folder.starts_with(other));
            if around.count() > 1 {
                let field = root.key("keep").item(index);
                diagnostics.add(&field, "this is inside another kept folder", "remove it");
            }
        }
        for path in self.files.keys() {
            diagnostics.check(&root.key("files"), self.check_kept_path(path));
        }
        for (index, account) in self.accounts.iter().enumerate() {
            self.check_account(account, &root.key("accounts").item(index), diagnostics);
        }
    }

    fn check_account(
        &self,
        account: &AccountSpec,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) {
        diagnostics.check(&field.key("provider"), read_name(&account.provider));
        if account.key.is_some() == account.login.is_some() {
            diagnostics.add(field, "an account has a `key` or a `login`", "write one");
        }
        if account.inject.is_none() {
            diagnostics.add(field, "`inject` is missing", "add it, as in a credential");
        }
        if account.service.host.is_none() {
            let problem = "the host that gets the secret is not named";
            diagnostics.add(&field.key("service"), problem, "add `host`");
        }
        for path in account.files.keys() {
            diagnostics.check(&field.key("files"), self.check_kept_path(path));
        }
        for (key, source) in &account.preset_keys {
            let field = field.key("presetKeys").key(key);
            diagnostics.check(&field, source.check(account));
        }
        let Some(login) = &account.login else {
            return;
        };
        let field = field.key("login");
        for pointer in login.pointers() {
            diagnostics.check(&field, check_pointer(pointer));
        }
        if let Some(placeholder) = &login.placeholder {
            let field = field.key("placeholder").key("file");
            diagnostics.check(&field, self.check_kept_path(&placeholder.file));
        }
    }

    fn check_kept_path(&self, path: &Path) -> Result<(), ValueError> {
        check_home_path(path)?;
        let is_inside = |folder: &PathBuf| path.starts_with(folder) && path != folder;
        if !self.keep.iter().any(is_inside) {
            let problem = format!("{} is in no kept folder", quoted(&path.to_string_lossy()));
            return Err(ValueError::new(problem, "add its folder to `keep`"));
        }
        Ok(())
    }
}

impl PresetKeySpec {
    fn check(&self, account: &AccountSpec) -> Result<(), ValueError> {
        if account.service.preset.is_none() {
            return Err(ValueError::new("the service has no preset", "remove this"));
        }
        let Some(ask) = &self.ask else {
            if self.variables.is_empty() {
                let remedy = "add `variables` or `ask`";
                return Err(ValueError::new("this has no source", remedy));
            }
            return Ok(());
        };
        // A gateway's token must not go to the provider's own host.
        if account.login.is_none() || account.base_url.is_some() {
            let problem = "`ask` is for an account with a `login` and no `baseUrl`";
            return Err(ValueError::new(problem, "use `variables`"));
        }
        // Anything else would become a part of the host's name.
        if !ask.path.starts_with('/') {
            return Err(ValueError::new("`path` is not a path", "start it with `/`"));
        }
        check_pointer(&ask.member)
    }
}

impl LoginSpec {
    /// The members that hold a token.
    pub fn secret_pointers(&self) -> Vec<&String> {
        let mut pointers = vec![&self.token];
        if let Some(refresh) = &self.refresh {
            pointers.push(&refresh.refresh_token);
            pointers.extend(&refresh.id_token);
        }
        pointers
    }

    fn pointers(&self) -> Vec<&String> {
        let mut pointers = self.secret_pointers();
        if let Some(refresh) = &self.refresh {
            pointers.extend(&refresh.expires_at);
            pointers.extend(&refresh.scopes);
            pointers.extend(&refresh.refreshed_at);
        }
        if let Some(placeholder) = &self.placeholder {
            pointers.extend(&placeholder.copy);
            pointers.extend(placeholder.copy_claims.keys());
        }
        pointers
    }
}

fn check_home_path(path: &Path) -> Result<(), ValueError> {
    let is_name = |component| matches!(component, Component::Normal(name) if name != "~");
    if path.as_os_str().is_empty() || !path.components().all(is_name) {
        return Err(ValueError::new(
            format!(
                "{} is not a path in the home",
                quoted(&path.to_string_lossy())
            ),
            "write it like `.config/agent`, with no `~` or `..`",
        ));
    }
    Ok(())
}

/// Postern also writes members by their pointers, and reads no escape there.
fn check_pointer(pointer: &str) -> Result<(), ValueError> {
    if !pointer.starts_with('/') || pointer.contains('~') {
        return Err(ValueError::new(
            format!("{} does not name a member of the file", quoted(pointer)),
            "write it like `/tokens/access`",
        ));
    }
    Ok(())
}
