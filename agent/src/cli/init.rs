//! `postern init`: writes out the policy that `postern run` would compose, for the user to edit.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Args;

use super::{
    output::print_notice, policy_file::compile_context, policy_sources::PolicySourceArguments,
    policy_yaml, run::SandboxArguments,
};
use crate::{
    config::{Config, USUAL_POLICY_FILE},
    learn::OutputFile,
    policy::spec::{PolicySpec, SandboxSpec},
    sandbox::User,
};

const HEADING: &str = "\
# Written by `postern init`. Postern reads this file only when --policy names it.
# `postern check --expand` shows the rules that each preset stands for.
";

/// The arguments of `postern init`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: PolicySourceArguments,
    #[command(flatten)]
    sandbox: SandboxArguments,
    /// Where to write the policy
    #[arg(long, short, value_name = "FILE", default_value = USUAL_POLICY_FILE)]
    output: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    force: bool,
    /// The agent whose profile to start from, such as `claude`
    #[arg(value_name = "COMMAND")]
    program: Option<OsString>,
}

pub fn init(arguments: &Arguments, config: &Config) -> Result<()> {
    let output = OutputFile::prepare(&arguments.output, arguments.force)?;
    let user = User::choose(None)?;
    let program = arguments.program.as_deref();
    let composed = arguments.sources.compose(program, &user, config)?;
    let ask_daemon = composed.policy.names_a_shared_credential();
    let context = compile_context(config, ask_daemon)?;
    let mut spec = composed.policy.compile(&context)?.spec;

    let mut sandbox = spec.sandbox.take().unwrap_or_default();
    sandbox.extend(arguments.sandbox.to_spec());
    sandbox.profile = match composed.profile_name {
        Some(path) if path.contains(['/', '.']) => Some(
            portable(path.as_ref(), output.folder(), &user)?
                .display()
                .to_string(),
        ),
        name => name,
    };
    for path in sandbox.paths_mut() {
        *path = portable(path, output.folder(), &user)?;
    }
    let spec = PolicySpec {
        sandbox: (sandbox != SandboxSpec::default()).then_some(sandbox),
        ..spec
    };
    output.write(&format!("{HEADING}{}", policy_yaml::write(&spec)?))?;

    for notice in &composed.notices {
        print_notice(notice);
    }
    for (name, _) in composed.secrets.lengths() {
        print_notice(&format!(
            "a policy file takes no token from another program: set {name} before you run"
        ));
    }
    let file = arguments.output.display();
    let command = program.map_or("COMMAND".into(), |program| program.to_string_lossy());
    print_notice(&format!(
        "wrote {file}. To use it: postern run --policy {file} {command}"
    ));
    Ok(())
}

/// The path as a policy in `folder` would have it, so that the policy also works in another clone.
fn portable(path: &Path, folder: &Path, user: &User) -> Result<PathBuf> {
    if path.starts_with("~") {
        return Ok(path.to_owned());
    }
    let path = env::current_dir()?.join(path);
    if let Ok(below) = path.strip_prefix(folder) {
        return Ok(Path::new(".").join(below));
    }
    Ok(match path.strip_prefix(&user.home) {
        Ok(below) => Path::new("~").join(below),
        Err(_) => path,
    })
}
