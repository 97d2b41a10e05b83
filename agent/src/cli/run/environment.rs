//! The command's environment variables.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
};

use anyhow::{Result, bail};

use crate::{
    enroll::trust,
    policy::{parse_git_setting, spec::SandboxSpec},
    sandbox::User,
};

/// The command inherits these environment variables, and those that start with `LC_`. Any other may
/// hold a secret that the policy knows nothing of.
const INHERITED_VARIABLES: &[&str] = &[
    "PATH",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "COLUMNS",
    "LINES",
    "LANG",
    "LANGUAGE",
    "TZ",
    "CI",
];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const GIT_SETTING_COUNT: &str = "GIT_CONFIG_COUNT";

pub type Variables = BTreeMap<OsString, OsString>;

/// Where the command's variables come from. Each field wins over those before it.
pub struct Sources<'a> {
    pub user: &'a User,
    pub trust: trust::Environment,
    pub profile: Variables,
    pub settings: &'a SandboxSpec,
}

/// No variable for whose value `holds_secret` is true reaches the command.
pub fn assemble(sources: Sources, holds_secret: impl Fn(&[u8]) -> bool) -> Result<Variables> {
    let mut environment = default_variables(sources.user);
    for (name, value) in sources.trust {
        environment.insert(name.into(), value.into());
    }
    environment.extend(sources.profile);
    environment.retain(|_, value| !holds_secret(value.as_encoded_bytes()));

    let mut explicit = explicit_variables(&sources.settings.env);
    add_git_settings(&mut explicit, &sources.settings.git_config)?;
    for (name, value) in &explicit {
        if holds_secret(value.as_encoded_bytes()) {
            bail!(
                "--env {} holds a secret of the policy: use `placeholderEnv` for it",
                name.display()
            );
        }
    }
    environment.extend(explicit);
    Ok(environment)
}

fn explicit_variables(arguments: &[String]) -> Variables {
    let mut variables = Variables::new();
    for argument in arguments {
        if let Some((name, value)) = argument.split_once('=') {
            variables.insert(name.into(), value.into());
        } else if let Some(value) = env::var_os(argument) {
            variables.insert(argument.into(), value);
        }
    }
    variables
}

/// git reads settings from numbered variables. These go after any that the user has set.
fn add_git_settings(variables: &mut Variables, settings: &[String]) -> Result<()> {
    let given = variables.get(OsStr::new(GIT_SETTING_COUNT));
    let given_count: u16 = given
        .and_then(|count| count.to_str()?.parse().ok())
        .unwrap_or(0);
    for (index, setting) in (usize::from(given_count)..).zip(settings) {
        let (key, value) = parse_git_setting(setting)?;
        variables.insert(format!("GIT_CONFIG_KEY_{index}").into(), key.into());
        variables.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value.into());
        variables.insert(GIT_SETTING_COUNT.into(), (index + 1).to_string().into());
    }
    Ok(())
}

/// The variables that describe the user, and those inherited from this process.
fn default_variables(user: &User) -> Variables {
    let mut variables = Variables::new();
    variables.insert("PATH".into(), DEFAULT_PATH.into());
    variables.insert("HOME".into(), user.home.clone().into());
    variables.insert("USER".into(), user.name.clone().into());
    variables.insert("LOGNAME".into(), user.name.clone().into());
    variables.extend(env::vars_os().filter(|(name, _)| is_inherited(name)));
    variables
}

fn is_inherited(name: &OsStr) -> bool {
    name.to_str()
        .is_some_and(|name| INHERITED_VARIABLES.contains(&name) || name.starts_with("LC_"))
}
