//! The flags that several commands share.

use std::{path, path::PathBuf};

use anyhow::Result;
use clap::Args;

use super::{client::Client, output::print_notice};
use crate::{
    config::{Config, DEFAULT_SOCKET},
    rules::parameters::{BadParameters, Parameters},
    text::quoted,
};

/// The global flags, which say where the configuration, the state and the daemon's socket are.
#[derive(Args)]
pub struct PathArguments {
    /// The node's configuration [default: /etc/postern/config.yaml, if it exists]
    #[arg(long, global = true, env = "POSTERN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where logs, keys and state are kept [default: /var/lib/postern]
    #[arg(long, global = true, env = "POSTERN_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The daemon's socket [default: /run/postern/control.sock]
    #[arg(long, global = true, env = "POSTERN_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl PathArguments {
    /// Reads the configuration file. The flags win over its paths, and both are made absolute.
    pub fn load_config(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.state_dir = path::absolute(self.state_dir.as_ref().unwrap_or(&config.state_dir))?;
        config.socket = path::absolute(self.socket.as_ref().unwrap_or(&config.socket))?;
        Ok(config)
    }

    /// For a command that needs only the daemon. A mistake in the configuration file, which the
    /// daemon has not taken up, must not keep anyone from revoking a run.
    pub fn daemon_client(&self) -> Result<Client> {
        let error = match self.load_config() {
            Ok(config) => return Ok(Client::new(&config)),
            Err(error) => error,
        };
        let socket = match &self.socket {
            Some(socket) => socket.clone(),
            None if self.config.is_none() => DEFAULT_SOCKET.into(),
            // Another file is most likely another daemon's.
            None => return Err(error),
        };
        print_notice(&format!(
            "warning: the configuration cannot be used, and `postern daemon --check` says why. \
             Trying the daemon at {}",
            socket.display()
        ));
        Ok(Client::at(socket))
    }
}

/// The flag that chooses between output for people and JSON.
#[derive(Args)]
pub struct FormatArguments {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The flags that give a policy, and one run's values for its parameters.
#[derive(Args)]
pub struct PolicyArguments {
    /// The policy file
    #[arg(long, value_name = "FILE")]
    pub policy: PathBuf,
    #[command(flatten)]
    values: ParameterArguments,
}

impl PolicyArguments {
    pub fn parameters(&self) -> Result<Parameters, BadParameters> {
        self.values.parameters()
    }
}

// One run's values for a policy's parameters. A doc comment here would show in `--help`.
#[derive(Args)]
pub struct ParameterArguments {
    /// A value for one of the policy's parameters
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    values: Vec<(String, String)>,
    /// Withhold the tools that may write: each with `write: true`, and each declared tool that is
    /// neither a GET nor `readOnly`
    #[arg(long)]
    no_writing_tools: bool,
}

impl ParameterArguments {
    pub fn parameters(&self) -> Result<Parameters, BadParameters> {
        let mut values = self.values.clone();
        if self.no_writing_tools {
            values.push(("postern.writingTools".into(), "off".into()));
        }
        collect_parameters(&values)
    }
}

pub fn parse_name_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// Collects the `--set` flags. A name may be repeated only with the same value.
pub fn collect_parameters(values: &[(String, String)]) -> Result<Parameters, BadParameters> {
    let mut parameters = Parameters::new();
    for (name, value) in values {
        let earlier = parameters.insert(name.clone(), value.clone());
        if earlier.is_some_and(|earlier| earlier != *value) {
            let message = format!("the parameter {} is set twice", quoted(name));
            return Err(BadParameters(vec![message]));
        }
    }
    Ok(parameters)
}
