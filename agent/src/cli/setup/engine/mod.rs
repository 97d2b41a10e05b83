//! `postern setup docker` and `postern setup podman`: register `postern oci` as a runtime.

mod change;
mod docker;
mod podman;
mod script;

use std::{
    io,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use self::{change::FileChange, docker::DockerConfig, script::RuntimeArguments};
use super::{program::RootsProgram, readable_files, service};
use crate::{
    cli::{
        oci::{DEFAULT_POLICY, policy_named},
        output::print_line,
        policy_file,
    },
    config::Config,
    text::{Name, quoted},
};

const FIRST_POLICY: &str = "\
# The policy of each container for which no other is chosen. As it stands, it allows nothing.
# A container keeps the policy with which it first started.
version: 1
services: {}
";

/// The subcommands of `postern setup`.
#[derive(Subcommand)]
pub enum Command {
    /// Register Postern as a runtime of Docker, for `docker run --runtime postern`
    Docker {
        /// Docker's configuration
        #[arg(long = "file", value_name = "FILE", default_value = docker::DEFAULT_FILE)]
        daemon_json: PathBuf,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Register Postern as a runtime of Podman, for `podman --runtime postern run`
    Podman {
        /// The folder of Podman's extra configuration files
        #[arg(long, value_name = "DIR", default_value = podman::DEFAULT_FOLDER)]
        folder: PathBuf,
        #[command(flatten)]
        arguments: Arguments,
    },
}

// The flags for either engine. A doc comment here would show in `--help`.
#[derive(Args)]
pub struct Arguments {
    /// The name by which the engine is to know the runtime
    #[arg(long, default_value = "postern")]
    name: Name,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

pub fn register(command: &Command, config: &Config) -> Result<()> {
    match command {
        Command::Docker {
            daemon_json,
            arguments,
        } => {
            let docker = DockerConfig::read(daemon_json)?;
            let name = &arguments.name;
            set_up(arguments, config, |script| docker.add_runtime(name, script))?;
            print_line(docker.reload()?)?;
            print_line(format!("try it with: docker run --runtime {name} IMAGE"))
        }
        Command::Podman { folder, arguments } => {
            let name = &arguments.name;
            set_up(arguments, config, |script| {
                podman::add_runtime(folder, name, script)
            })?;
            print_line(format!("try it with: podman --runtime {name} run IMAGE"))
        }
    }
}

/// `tell_engine` gets the path of the runtime's script, and gives the engine's own change.
fn set_up(
    arguments: &Arguments,
    config: &Config,
    tell_engine: impl FnOnce(&Path) -> Result<FileChange>,
) -> Result<()> {
    // Docker would not start again, and Podman would use Postern for every container.
    ensure!(
        !["runc", "crun"].contains(&arguments.name.as_str()),
        "the name `{}` is the engine's own: choose another",
        arguments.name
    );
    let program = RootsProgram::choose()?;
    let has_daemon = service::running_daemon(config).is_some();
    let mut changes = Vec::new();
    match &arguments.runtime.policy.file {
        Some(file) => {
            let (policy, _) = policy_file::load_policy(file, config, has_daemon)?;
            // A value that is missing can still come from a container's annotation.
            for name in arguments.runtime.policy.parameters.parameters()?.keys() {
                ensure!(
                    policy.parameters.declares(name),
                    "the policy declares no parameter {}",
                    quoted(name)
                );
            }
        }
        None => {
            let file = policy_named(DEFAULT_POLICY, config)?;
            if !file.exists() {
                let mode = readable_files::TEXT_MODE;
                changes.push(FileChange::whole(&file, FIRST_POLICY.into(), mode)?);
            }
        }
    }
    let script = config.runtimes_folder().join(arguments.name.as_str());
    let text = script::text(&program.path, &arguments.runtime, config)?;
    changes.push(FileChange::whole(
        &script,
        text,
        readable_files::PROGRAM_MODE,
    )?);
    changes.push(tell_engine(&script)?);
    changes.retain(FileChange::is_needed);

    let mut steps: Vec<String> = changes.iter().map(FileChange::to_string).collect();
    if program.needs_copy() {
        steps.push(format!("Copy this program to {}.", program.path.display()));
    }
    if !has_daemon {
        steps.push("Start the Postern daemon.".into());
    }
    if steps.is_empty() {
        return print_line(format!(
            "the runtime `{}` is set up already",
            arguments.name
        ));
    }
    print_line(format!("{}\n", steps.join("\n\n")))?;
    ensure!(
        arguments.yes || user_agrees()?,
        "nothing was changed: answer `y`, or pass --yes"
    );

    program.install()?;
    for change in changes {
        change.make()?;
    }
    if !has_daemon {
        print_line(service::start(config)?)?;
    }
    Ok(())
}

fn user_agrees() -> Result<bool> {
    write!(io::stdout(), "Make these changes? [y/N] ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
