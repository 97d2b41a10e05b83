//! The flags that say what a run's policy is composed of.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use clap::Args;

use crate::{
    compose::{Composition, PresetChoice, Workstation},
    config::Config,
    credentials::CallerSecrets,
    profiles::Profile,
    rules::parameters::BadParameters,
    sandbox::User,
    text::quoted,
};

#[derive(Args)]
pub struct PolicySourceArguments {
    /// Add a preset: github, gitlab, npm, python, cargo, go, anthropic, openai, gemini, linear or
    /// slack. ACCESS is read (the default), comment or write
    #[arg(long = "with", value_name = "PRESET[:ACCESS]")]
    presets: Vec<PresetChoice>,
    /// Add a policy file
    #[arg(long = "policy", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The agent's profile, by name or path [default: without --policy, the command's name]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The repository for --with github or gitlab [default: that of the git remote]
    #[arg(long, value_name = "OWNER/NAME", requires = "presets")]
    repo: Option<String>,
    /// Let the run reach this port of the machine's loopback
    #[arg(long = "host-port", value_name = "PORT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    host_ports: Vec<u16>,
}

/// A run's policy before it is compiled, with what was found on the way.
pub struct Composed {
    pub policy: Composition,
    pub profile: Option<Profile>,
    /// The name or path by which the profile was found.
    pub profile_name: Option<String>,
    /// The policy files, and the CA files that they name.
    pub files: Vec<PathBuf>,
    pub secrets: CallerSecrets,
    pub notices: Vec<String>,
}

impl PolicySourceArguments {
    /// `program` is the first word of the command.
    pub fn compose(
        &self,
        program: Option<&OsStr>,
        user: &User,
        config: &Config,
    ) -> Result<Composed> {
        let mut policy = Composition::default();
        let mut files = Vec::new();
        for file in &self.files {
            files.extend(policy.add_file(file, config)?);
            files.push(file.clone());
        }

        let mut notices = Vec::new();
        let named_in_file = policy.profile_name();
        let chosen = self.choose_profile(named_in_file.clone(), program, user)?;
        // A file that names its profile was written out with that profile's services.
        if let Some((name, profile)) = &chosen
            && named_in_file.as_ref() != Some(name)
        {
            let part = profile.policy(user, program, config)?;
            policy.add_defaults(part.spec);
            notices.extend(part.notices);
        }

        let mut secrets = CallerSecrets::default();
        let workstation = Workstation::new(user, config, self.repo.as_deref());
        for part in workstation.write_presets(&self.presets)? {
            policy.add_defaults(part.spec);
            secrets.extend(part.secrets);
            notices.extend(part.notices);
        }
        policy.add_host_ports(&self.host_ports)?;

        if policy.is_empty() {
            bail!(no_policy(program));
        }
        let (profile_name, profile) = chosen.unzip();
        Ok(Composed {
            policy,
            profile,
            profile_name,
            files,
            secrets,
            notices,
        })
    }

    fn choose_profile(
        &self,
        named_in_file: Option<String>,
        program: Option<&OsStr>,
        user: &User,
    ) -> Result<Option<(String, Profile)>> {
        if let Some(name) = self.profile.clone().or(named_in_file) {
            let Some(profile) = Profile::find(&name, user)? else {
                bail!(BadParameters(vec![format!(
                    "there is no profile {}: the built-in ones are {}",
                    quoted(&name),
                    Profile::names().join(", ")
                )]));
            };
            return Ok(Some((name, profile)));
        }
        let name = program.and_then(|program| Path::new(program).file_name()?.to_str());
        match name {
            // A name with a dot could be taken for a file in the working directory.
            Some(name) if self.files.is_empty() && !name.contains('.') => {
                let profile = Profile::find(name, user)?;
                Ok(profile.map(|profile| (name.to_owned(), profile)))
            }
            _ => Ok(None),
        }
    }
}

fn no_policy(program: Option<&OsStr>) -> BadParameters {
    let mut lines = Vec::new();
    if let Some(program) = program {
        lines.push(format!(
            "there is no profile for {}: the built-in ones are {}",
            quoted(&program.to_string_lossy()),
            Profile::names().join(", ")
        ));
    }
    lines.push(
        "say what the run may reach, with --with PRESET, --policy FILE or --profile NAME, before \
         the command. A policy in the working directory is never loaded unasked"
            .into(),
    );
    BadParameters(lines)
}
