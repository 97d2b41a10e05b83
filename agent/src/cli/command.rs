//! What `postern run` gives its command: mounts, environment variables, a terminal and signals.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use futures_util::future::select_all;
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
};

use super::output::print_notice;
use crate::{
    config::Config,
    enroll::trust,
    policy::Policy,
    sandbox::{CgroupGuard, Job, MountPlan, Sandbox, Share, Terminal, User},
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
/// Where distributions keep their CA bundle. Postern's bundle is mounted over each that exists.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FORWARDED_SIGNALS: [i32; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGWINCH,
];

// The arguments that describe the command. A doc comment here would show in `--help`.
#[derive(Args)]
pub struct CommandArguments {
    /// NAME or UID:GID [default: the user behind sudo, or else nobody]
    #[arg(long)]
    user: Option<String>,
    /// Pass a variable on, or set one
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// Show a path that would be hidden, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make a path writable, as the working directory is
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

type Variables = BTreeMap<OsString, OsString>;

/// A sandbox that is built, and whose command has not begun.
pub struct PreparedCommand {
    pub sandbox: Sandbox,
    default_variables: Variables,
    /// The variables from `--env`, which win over all others.
    explicit_variables: Variables,
    /// One listener for each of [`FORWARDED_SIGNALS`], in the same order.
    signals: Vec<Signal>,
    /// The run's `/etc/hosts`.
    hosts_file: String,
}

impl CommandArguments {
    /// Builds the sandbox. `policy_files` are the files that decide what the run may do.
    pub fn prepare(
        &self,
        cgroup_guard: &CgroupGuard,
        policy: &Policy,
        policy_files: &[PathBuf],
        config: &Config,
        runtime: &Runtime,
    ) -> Result<PreparedCommand> {
        let user = User::choose(self.user.as_deref())?;
        let mounts = self.mount_plan(policy, policy_files, config)?;
        if let Some(working_dir) = &mounts.working_dir
            && !user.can_write_in(working_dir)
        {
            print_notice(&format!(
                "note: the user `{}` may not write to {}: change its owner, or choose another \
                 --user",
                user.name,
                working_dir.display()
            ));
        }
        // From here on a signal is kept for the command, and does not cut the cleaning up short.
        let _entered = runtime.enter();
        let mut signals = Vec::new();
        for number in FORWARDED_SIGNALS {
            signals.push(signal(SignalKind::from_raw(number))?);
        }

        let default_variables = default_variables(&user);
        let stdin = io::stdin();
        let stdout = io::stdout();
        let stderr = io::stderr();
        let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        let job = Job::Command(self.words.clone());
        Ok(PreparedCommand {
            sandbox: Sandbox::create(cgroup_guard, user, mounts, job, streams)?,
            default_variables,
            explicit_variables: self.explicit_variables(),
            signals,
            hosts_file: hosts_file(policy),
        })
    }

    fn explicit_variables(&self) -> Variables {
        let mut variables = Variables::new();
        for argument in &self.variables {
            if let Some((name, value)) = argument.split_once('=') {
                variables.insert(name.into(), value.into());
            } else if let Some(value) = env::var_os(argument) {
                variables.insert(argument.into(), value);
            }
        }
        variables
    }

    fn mount_plan(
        &self,
        policy: &Policy,
        policy_files: &[PathBuf],
        config: &Config,
    ) -> Result<MountPlan> {
        let working_dir = env::current_dir().context("cannot tell the working directory")?;
        let shares = self.shares()?;

        let mut hidden = secret_files(policy);
        hidden.extend(config.private_paths());
        hidden.push(config.socket.clone());

        // Otherwise the command could change what its next run may do.
        let mut read_only = resolve_existing(policy_files.iter().chain(&config.file));
        read_only.retain(|path| path.is_file());

        let plan = MountPlan {
            working_dir: Some(working_dir),
            shares,
            substitutes: Vec::new(),
            hidden: resolve_existing(hidden),
            read_only,
            provided_files: provided_files(),
        };
        plan.check()?;
        Ok(plan)
    }

    fn shares(&self) -> Result<Vec<Share>> {
        let mut shares = Vec::new();
        for (paths, writable) in [(&self.read, false), (&self.write, true)] {
            for path in paths {
                let path = path
                    .canonicalize()
                    .with_context(|| format!("cannot share {}", path.display()))?;
                shares.push(Share { path, writable });
            }
        }
        Ok(shares)
    }
}

impl PreparedCommand {
    /// Starts the command, and returns its exit status. No variable for whose value `holds_secret`
    /// is true reaches the command.
    pub fn run(
        mut self,
        mut files: trust::Files,
        trust_variables: trust::Environment,
        holds_secret: impl Fn(&[u8]) -> bool,
        runtime: &Runtime,
    ) -> Result<u8> {
        let environment = self.environment(trust_variables, holds_secret)?;
        files.insert("hosts".into(), self.hosts_file.into());
        files.insert("resolv.conf".into(), "nameserver 127.0.0.1\n".into());

        let terminal = match self.sandbox.terminal.take() {
            Some(master) => Some(Terminal::connect(master).context("cannot use the terminal")?),
            None => None,
        };
        let forward = self.sandbox.signal_forwarder()?;
        let resize = terminal.as_ref().map(Terminal::resizer);
        let status = self.sandbox.start(environment, files).and_then(|()| {
            runtime.spawn(forward_signals(self.signals, forward, resize));
            self.sandbox.wait()
        });
        // In this order, as the terminal is read until no process holds its other side.
        drop(self.sandbox);
        drop(terminal);
        status
    }

    fn environment(
        &self,
        trust_variables: trust::Environment,
        holds_secret: impl Fn(&[u8]) -> bool,
    ) -> Result<Variables> {
        for (name, value) in &self.explicit_variables {
            if holds_secret(value.as_encoded_bytes()) {
                bail!(
                    "--env {} holds a secret of the policy: use `placeholderEnv` for it",
                    name.display()
                );
            }
        }
        let mut environment = self.default_variables.clone();
        environment.retain(|_, value| !holds_secret(value.as_encoded_bytes()));
        for (name, value) in trust_variables {
            environment.insert(name.into(), value.into());
        }
        environment.extend(self.explicit_variables.clone());
        Ok(environment)
    }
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

fn secret_files(policy: &Policy) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for credential in &policy.credentials {
        if let Some(path) = credential.source.secret_file() {
            paths.push(path.to_owned());
        }
    }
    paths
}

/// The files that Postern gives the command, each with the system files that it replaces.
fn provided_files() -> BTreeMap<String, Vec<PathBuf>> {
    let mut files = BTreeMap::new();
    for name in trust::FILE_NAMES {
        files.insert(name.into(), Vec::new());
    }
    files.insert(trust::BUNDLE_FILE.into(), resolve_existing(SYSTEM_BUNDLES));
    files.insert("hosts".into(), resolve_existing(["/etc/hosts"]));
    files.insert("resolv.conf".into(), resolve_existing(["/etc/resolv.conf"]));
    files
}

/// The machine's own entries would lead a client past the DNS stub, to an address that no service
/// names.
fn hosts_file(policy: &Policy) -> String {
    let uname = rustix::system::uname();
    let hostname = uname.nodename().to_string_lossy();
    let mut authorities = policy
        .services
        .iter()
        .filter_map(|service| service.authority());
    let is_service =
        authorities.any(|authority| authority.host.text().eq_ignore_ascii_case(&hostname));
    // A service with this machine's name is the node, and not the run.
    let alias = if is_service { "" } else { &hostname };
    format!("127.0.0.1 localhost {alias}\n::1 localhost ip6-localhost\n")
}

/// Those of `paths` that exist, with symbolic links resolved, and without duplicates.
fn resolve_existing(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    let mut resolved: Vec<PathBuf> = paths
        .into_iter()
        .filter_map(|path| path.as_ref().canonicalize().ok())
        .collect();
    resolved.sort();
    resolved.dedup();
    resolved
}

/// If the command has a terminal, `resize` handles SIGWINCH, and the kernel then tells the command.
async fn forward_signals(
    mut signals: Vec<Signal>,
    forward: impl Fn(i32),
    resize: Option<impl Fn()>,
) {
    loop {
        let pending = signals.iter_mut().map(|signal| Box::pin(signal.recv()));
        let (_, index, _) = select_all(pending).await;
        match (FORWARDED_SIGNALS[index], &resize) {
            (libc::SIGWINCH, Some(resize)) => resize(),
            (number, _) => forward(number),
        }
    }
}
