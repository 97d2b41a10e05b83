//! `postern setup`: starts the daemon, and makes a user an operator, who then needs no sudo.
//! `engine/` has its subcommands, which register Postern with a container engine.

mod engine;
mod program;
mod readable_files;
mod service;

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{arguments::PathArguments, output::print_line};
use crate::{config::Config, lock, sandbox::User, text::Name};

/// The arguments of `postern setup`.
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    engine: Option<engine::Command>,
    /// The user who is to run agents, by name or uid [default: the user behind sudo]
    #[arg(long)]
    user: Option<String>,
}

pub fn setup(arguments: &Arguments, paths: &PathArguments) -> Result<()> {
    lock::check_root()?;
    lock::check_kernel()?;
    if let Some(command) = &arguments.engine {
        return engine::register(command, &paths.load_config()?);
    }
    let requested = arguments.user.clone().or_else(User::behind_sudo);
    let requested = requested.context("say who is to run agents, with --user NAME")?;
    let user = User::choose(Some(&requested))?;

    let config = paths.load_config()?;
    if config.operator_with_uid(user.uid).is_none() {
        let file = add_operator(&user, &config)?;
        print_line(format!(
            "{} is now an operator, in {}",
            user.name,
            file.display()
        ))?;
    }
    let config = paths.load_config()?;
    print_line(service::start(&config)?)?;
    check_can_read(&user, &config)?;
    print_line(format!(
        "{} can now run agents without sudo, as in: postern run claude",
        user.name
    ))
}

/// The user's own `postern run` reads the configuration too.
fn check_can_read(user: &User, config: &Config) -> Result<()> {
    let Some(file) = &config.file else {
        return Ok(());
    };
    let opened = user.act(|| Ok(File::open(file)?));
    opened.map(drop).with_context(|| {
        let file = file.display();
        format!("{} cannot run agents until they may read {file}", user.name)
    })
}

/// Returns the file that it wrote.
fn add_operator(user: &User, config: &Config) -> Result<PathBuf> {
    let name: Name = format!("user-{}", user.name)
        .parse()
        .or_else(|_| format!("user-{}", user.uid).parse())?;
    let folder = config.operators_folder();
    let file = folder.join(format!("{name}.yaml"));
    let is_taken = config.operators.iter().any(|other| other.name == name);
    ensure!(
        !is_taken && !file.exists(),
        "the operator `{name}` has another uid: remove it, or give it the uid {}",
        user.uid
    );

    let uid = user.uid;
    let text = format!(
        "# Written by `postern setup`. To undo that, remove this file and reload the daemon.
version: 1
operators:
  {name}:
    uid: {uid}
    role: member
    # A workspace of their own keeps their runs and logs from other users.
    workspace: {name}
    # They can enrol their own sandboxes, and no container.
    cgroups: []
"
    );
    readable_files::write(&file, &text, readable_files::TEXT_MODE)?;
    Ok(file)
}
