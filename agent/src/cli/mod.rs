//! The command line: lists the commands, and dispatches to the file that implements each.

mod allow;
mod approvals;
mod arguments;
mod assistant;
mod audit;
mod check;
mod client;
mod completions;
mod credentials;
mod doctor;
mod exit_status;
mod explain;
mod hints;
mod init;
mod kube;
mod learn;
mod log_store;
mod mcp;
mod notices;
mod oci;
mod output;
mod policy_file;
mod policy_sources;
mod policy_yaml;
mod run;
mod run_ids;
mod run_warnings;
mod runs;
mod runtime;
mod schema;
mod secrets;
mod servers;
mod setup;
mod summary;
mod trust_files;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use arguments::{FormatArguments, PathArguments};
use clap::{CommandFactory, Parser, Subcommand};
use output::{print_json, print_line};
use runtime::start_runtime;
use tracing_subscriber::EnvFilter;

use crate::{daemon, sandbox, sys};

/// One guarded way out for an AI agent's traffic.
#[derive(Parser)]
#[command(name = "postern", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Where things are")]
    paths: PathArguments,
}

/// The top-level commands. Here and in every clap type, the comment on a variant or a field is the
/// text of `--help`.
#[derive(Subcommand)]
enum Command {
    /// Run an agent, or any command, that can reach only what its policy allows
    Run(run::Arguments),
    /// Start the daemon, and let a user run agents without sudo, or register with Docker or Podman
    Setup(setup::Arguments),
    /// Write out the policy that `run` would use, to edit
    Init(init::Arguments),
    /// Run a command with any public host allowed, and write the policy that it needs
    Learn(learn::Arguments),
    /// Report every mistake in a policy (exit 0 valid, 2 invalid)
    Check(check::Arguments),
    /// Judge one request offline (exit 0 allowed, 1 refused), or a past run's log
    Explain(explain::Arguments),
    /// Prove that this machine can enforce a policy, with a short test run
    Doctor(FormatArguments),
    /// Read, search, verify or report on audit logs, on this node or in an archive
    #[command(subcommand)]
    Audit(audit::Command),
    /// Start the daemon, which serves every run on this node
    Daemon {
        /// Print the control API's OpenAPI document, and exit
        #[arg(long)]
        openapi: bool,
        /// Check the configuration, and exit
        #[arg(long)]
        check: bool,
    },
    /// Act as the OCI runtime of Docker or Podman, and lock each container before it starts
    Oci(oci::Arguments),
    /// Enrol an existing container with the daemon
    Attach(runs::AttachArguments),
    /// List the daemon's runs, inspect one, or replace its policy
    Runs(runs::RunsArguments),
    /// End runs at once
    Revoke(runs::RevokeArguments),
    /// List what your live runs were refused, and allow one refusal until its run ends
    Allow(allow::Arguments),
    /// List the calls that wait for approval, and approve or deny them
    Approvals(approvals::Arguments),
    /// Keep secrets in the daemon's encrypted store
    #[command(subcommand)]
    Secret(secrets::Command),
    /// Define credentials that a workspace's policies can use by name
    #[command(subcommand)]
    Credential(credentials::Command),
    /// Discover and accept an MCP server's tools, try a declared tool, or serve an assistant
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Roll Postern out to a Kubernetes cluster, and operate its pods
    #[command(subcommand)]
    Kube(kube::Command),
    /// Print the policy's JSON Schema, for editors
    Schema,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder, for a package
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(name = sandbox::INIT_COMMAND, hide = true)]
    SandboxInit,
    #[command(name = sandbox::KEEPER_COMMAND, hide = true)]
    SandboxKeeper,
}

impl Command {
    /// The log filter to use when `POSTERN_LOG` is not set.
    fn default_log_filter(&self) -> &'static str {
        match self {
            Self::Daemon { .. } | Self::Kube(_) => "postern=info",
            _ => "postern=warn",
        }
    }

    /// The exit status for an error that has no status of its own. Where 1 is a verdict, or could
    /// come from the user's command, an error must not look like it.
    fn failure_status(&self) -> u8 {
        match self {
            Self::Run(_) | Self::Learn(_) | Self::SandboxInit => exit_status::RUN_FAILED,
            Self::Check(_) | Self::Explain(_) | Self::Audit(_) => exit_status::INVALID_INPUT,
            Self::Kube(command) if command.has_verdict() => exit_status::INVALID_INPUT,
            _ => exit_status::FAILURE,
        }
    }
}

pub fn main() -> ExitCode {
    sys::keep_static_binary_from_loading_libraries();
    let Cli { command, paths } = Cli::parse();
    init_logging(command.default_log_filter());
    let failure_status = command.failure_status();
    let status = match dispatch(command, &paths) {
        Ok(status) => status,
        Err(error) => exit_status::report_error(&error).unwrap_or(failure_status),
    };
    ExitCode::from(status)
}

fn init_logging(default_filter: &str) {
    let filter = EnvFilter::try_from_env("POSTERN_LOG").unwrap_or_else(|_| default_filter.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .log_internal_errors(false)
        .init();
}

/// Runs the command, and returns its exit status.
fn dispatch(command: Command, paths: &PathArguments) -> Result<u8> {
    let config = || paths.load_config();
    match command {
        // These choose their own exit status.
        Command::Run(arguments) => return run::run(&arguments, config()?),
        Command::Learn(arguments) => return learn::learn(&arguments, &config()?),
        Command::Explain(arguments) => return explain::explain(&arguments, &config()?),
        Command::Doctor(format) => return doctor::doctor(&format, config()?),
        Command::Kube(command) => return kube::kube(command, paths),
        Command::Oci(arguments) => return oci::oci(&arguments, paths),
        Command::Audit(command) => return audit::audit(command, &config()?),
        Command::Mcp(command) => return mcp::mcp(&command, &config()?),

        // These either succeed or fail with an error.
        Command::SandboxInit => sandbox::init()?,
        Command::SandboxKeeper => sandbox::keep()?,
        Command::Setup(arguments) => setup::setup(&arguments, paths)?,
        Command::Init(arguments) => init::init(&arguments, &config()?)?,
        Command::Check(arguments) => check::check(&arguments, &config()?)?,
        Command::Schema => print_json(&schema::policy_schema())?,
        Command::Completions { shell } => completions::print_script(&Cli::command(), shell)?,
        Command::ManPages { folder } => clap_mangen::generate_to(Cli::command(), folder)?,
        Command::Daemon { openapi: true, .. } => print_json(&daemon::api::openapi())?,
        Command::Daemon { check: true, .. } => {
            config()?;
            print_line("the configuration is valid")?;
        }
        Command::Daemon { .. } => daemon::serve(&start_runtime()?, config, None)?,
        Command::Attach(arguments) => runs::attach(&arguments, &config()?)?,
        Command::Runs(arguments) => runs::runs(&arguments, paths.daemon_client()?)?,
        Command::Revoke(arguments) => runs::revoke(&arguments, paths.daemon_client()?)?,
        Command::Allow(arguments) => allow::allow(&arguments, &config()?)?,
        Command::Approvals(arguments) => approvals::approvals(&arguments, &config()?)?,
        Command::Secret(command) => secrets::secret(&command, paths.daemon_client()?)?,
        Command::Credential(command) => credentials::credential(&command, paths.daemon_client()?)?,
    }
    Ok(exit_status::SUCCESS)
}
