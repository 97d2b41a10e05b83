//! A run from start to end: prepare the files, build the sandbox, lock it, and run the command.

use std::{
    collections::BTreeMap,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Result, bail};
use tokio::runtime::Runtime;

use super::{
    arguments::CommandArguments,
    caller_secrets::{self, SecretFiles},
    environment,
    id::RunId,
    report::{self, Audience, Report},
    server::Server,
    session::{self, Events},
    view,
};
use crate::{
    cli::{hints::FROM_FLAGS_LABEL, output::print_notice, runtime::start_runtime},
    config::{Config, USUAL_POLICY_FILE},
    credentials::{BadSecret, CallerSecrets, Keyring, SecretStore, Unavailable},
    daemon::api::CreateRun,
    enroll::trust,
    files,
    limits::parse_duration,
    lock,
    policy::{
        BoundPolicy, PortMapping,
        spec::{PolicySpec, SandboxSpec},
    },
    profiles::{PreparedProfile, Profile},
    proxy::LearnFallback,
    rules::parameters::BadParameters,
    runs::NewRun,
    sandbox::{Blueprint, CgroupGuard, Job, MountPlan, Sandbox, Screen, User},
    text::Name,
    workdir::{self, WorkdirGuard},
};

/// A command to run, with all that has been decided about it.
pub struct Launch<'a> {
    pub id: &'a RunId,
    pub command: &'a CommandArguments,
    pub user: User,
    pub policy: BoundPolicy,
    /// The files that decide what the run may do.
    pub policy_files: &'a [PathBuf],
    pub profile: Option<Profile>,
    /// The `caller` secrets that are not environment variables.
    pub secrets: CallerSecrets,
    pub served: Served,
    pub config: Config,
}

/// Who builds the sandbox, and who is the run's proxy.
pub enum Served {
    /// This process, which is root, does both.
    InProcess {
        learning: Option<Arc<dyn LearnFallback>>,
    },
    /// This process, which is root, builds the sandbox, and the daemon is the proxy.
    ByDaemon,
    /// The daemon does both, for an ordinary user.
    ForUser,
}

/// What the steps of a run share.
struct Prepared<'a> {
    id: &'a RunId,
    user: User,
    config: Config,
    /// The policy's `sandbox` key, with the flags added.
    settings: SandboxSpec,
    /// The policy as the daemon is to have it.
    policy_for_daemon: PolicySpec,
    secrets: CallerSecrets,
    secret_files: SecretFiles,
    /// The secrets that can be read here, loaded only to keep them from the command.
    keyring: Keyring,
    profile: Option<PreparedProfile>,
    resolver_files: trust::Files,
    /// For the run's log.
    labels: BTreeMap<String, String>,
    events: Events,
    runtime: Runtime,
}

/// Returns the command's exit status.
pub fn launch(launch: Launch) -> Result<u8> {
    let cgroup_guard = match launch.served {
        Served::InProcess { .. } | Served::ByDaemon => Some(make_cgroup(&launch.config)?),
        Served::ForUser => None,
    };
    let (prepared, mut mounts) = prepare(&launch)?;
    let workdir_guard = prepared.guard_working_dir(&mut mounts)?;

    let words = match &prepared.profile {
        Some(profile) => profile.words.clone(),
        None => launch.command.words.clone(),
    };
    let blueprint = Blueprint {
        user: launch.user,
        mounts,
        job: Job::Command(words),
    };
    let cgroup_guard = cgroup_guard.as_ref();
    let locked = prepared.lock(blueprint, cgroup_guard, launch.policy, launch.served);
    let mut locked = match locked {
        Ok(locked) => locked,
        Err(error) => {
            workdir_guard.finish();
            return Err(error);
        }
    };

    let status = prepared.run_command(&mut locked, &workdir_guard);

    locked.sandbox.kill();
    let outcome = workdir_guard.finish();
    for notice in &outcome.notices {
        print_notice(notice);
    }
    let exit_status = status.as_ref().ok().copied();
    let report = locked.report;
    report.finish(&locked.server, exit_status, outcome.changed_files);
    status
}

fn make_cgroup(config: &Config) -> Result<CgroupGuard> {
    lock::check_root()?;
    lock::check_kernel()?;
    let hierarchy = lock::Hierarchy::find()?;
    // The state directory has to exist for the sandbox to hide it.
    files::create_private_dir(&config.state_dir)?;
    CgroupGuard::new(&hierarchy)
}

/// Works out the command's files and the run's secrets.
fn prepare<'a>(launch: &Launch<'a>) -> Result<(Prepared<'a>, MountPlan)> {
    let Launch { user, config, .. } = launch;
    let runtime = start_runtime()?;
    let events = Events::catch_signals(&runtime)?;
    let policy = &launch.policy.compiled;
    let mut policy_for_daemon = policy.spec.clone();
    let mut settings = policy_for_daemon.sandbox.take().unwrap_or_default();
    view::check_links(&settings, user)?;
    settings.extend(launch.command.sandbox.to_spec());
    if !policy.inbound.is_empty() {
        print_notice(
            "warning: `inbound` opens nothing, as the run has no network to be reached on: use \
             --publish PORT",
        );
    }

    let mut mounts = view::mount_plan(&settings, user, policy, launch.policy_files, config)?;
    let mut found_secrets = launch.secrets.clone();
    let mut profile = None;
    if let Some(chosen) = &launch.profile {
        let prepared = chosen.prepare(user, &launch.command.words, &mut mounts, config)?;
        found_secrets.extend(prepared.secrets.clone());
        profile = Some(prepared);
        // A later run may be given this file.
        mounts
            .read_only
            .extend(Path::new(USUAL_POLICY_FILE).canonicalize());
    }

    let secret_files = match launch.served {
        Served::ForUser => caller_secrets::take_over_local_secrets(&mut policy_for_daemon),
        Served::InProcess { .. } | Served::ByDaemon => SecretFiles::default(),
    };
    let secrets = caller_secrets::gather(&policy_for_daemon, found_secrets, &secret_files);
    let store = SecretStore::in_state_dir(&config.state_dir, config.master_key_file.clone());
    let workspace = Name::default_workspace();
    let keyring = Keyring::load(&policy.credentials, &store, &workspace, &secrets, None)?;
    // That daemon has an environment of its own.
    if !matches!(launch.served, Served::ByDaemon) {
        refuse_unmaskable(&keyring)?;
    }

    let mut labels = BTreeMap::new();
    let is_learning = matches!(launch.served, Served::InProcess { learning: Some(_) });
    if launch.policy_files.is_empty() && !is_learning {
        labels.insert(FROM_FLAGS_LABEL.into(), "true".into());
    }

    let prepared = Prepared {
        id: launch.id,
        user: user.clone(),
        config: config.clone(),
        settings,
        policy_for_daemon,
        secrets,
        secret_files,
        keyring,
        profile,
        resolver_files: view::resolver_files(policy),
        labels,
        events,
        runtime,
    };
    Ok((prepared, mounts))
}

/// A sandbox that is locked and served, and whose command has not begun.
struct Locked {
    sandbox: Sandbox,
    screen: Option<Screen>,
    server: Server,
    report: Report,
}

impl Prepared<'_> {
    fn holds_secret(&self, value: &[u8]) -> bool {
        self.keyring.needles().mask(value).is_some()
    }

    fn guard_working_dir(&self, mounts: &mut MountPlan) -> Result<WorkdirGuard> {
        mounts.check()?;
        if let Some(working_dir) = &mounts.working_dir
            && !self.user.can_write_in(working_dir)
        {
            print_notice(&format!(
                "note: the user `{}` may not write to {}: change its owner, or choose another \
                 --user",
                self.user.name,
                working_dir.display()
            ));
        }
        let needles = self.keyring.needles();
        let settings = workdir::Settings {
            user: &self.user,
            run: &self.id.name,
            guards_git: self.settings.git_guard.unwrap_or(true),
            has_profile: self.profile.is_some(),
            holds_secret: &|value| needles.mask(value).is_some(),
        };
        let (guard, notices) = WorkdirGuard::start(settings, mounts)?;
        for notice in &notices {
            print_notice(notice);
        }
        Ok(guard)
    }

    /// Builds the sandbox and enrols it. Only root has a `cgroup_guard`.
    fn lock(
        &self,
        blueprint: Blueprint,
        cgroup_guard: Option<&CgroupGuard>,
        policy: BoundPolicy,
        served: Served,
    ) -> Result<Locked> {
        let config = &self.config;
        let stdin = io::stdin();
        let stdout = io::stdout();
        let stderr = io::stderr();
        let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        let mut sandbox = match cgroup_guard {
            Some(cgroup_guard) => Sandbox::create(cgroup_guard, blueprint, streams)?,
            None => Sandbox::request(&config.sandbox_socket(), blueprint, streams)?,
        };

        let screen = sandbox.terminal.take().map(Screen::new);
        let audience = Audience {
            has_profile: self.profile.is_some(),
            is_learning: matches!(served, Served::InProcess { learning: Some(_) }),
            is_from_flags: self.labels.contains_key(FROM_FLAGS_LABEL),
            screen: screen.clone(),
        };
        let report = Report::start(&policy, audience, config)?;

        let id = &self.id.name;
        let secrets = self.secrets.clone();
        let labels = self.labels.clone();
        let server = if let (Served::InProcess { learning }, Some(guard)) = (served, cgroup_guard) {
            let describe = |storage| NewRun {
                operator: config.local_operator().map(|it| it.name.clone()),
                learning,
                caller_secrets: secrets,
                labels,
                ..NewRun::new(id.clone(), policy, storage)
            };
            let observer = report.observer();
            Server::in_process(
                &sandbox,
                guard,
                config,
                observer,
                &self.runtime,
                id,
                describe,
            )?
        } else {
            let request = CreateRun {
                id: Some(id.clone()),
                pid: sandbox.pid(),
                policy: serde_json::to_value(&self.policy_for_daemon)?,
                folder: None,
                parameters: policy.parameters,
                labels,
                secrets,
            };
            Server::daemon(&request, config)?
        };
        Ok(Locked {
            sandbox,
            screen,
            server,
            report,
        })
    }

    fn run_command(&self, locked: &mut Locked, workdir_guard: &WorkdirGuard) -> Result<u8> {
        let server = &locked.server;
        let _socket = server.open_socket(&self.runtime)?;
        self.id.announce();
        let mut unavailable = server.unavailable_credentials();
        // The daemon knows only that it was given nothing for a file that could not be read here.
        for (name, cause) in self.keyring.unavailable() {
            if let (Unavailable::File(_), Some(known)) = (&cause, unavailable.get_mut(name)) {
                *known = cause.to_string();
            }
        }
        for (name, cause) in unavailable {
            print_notice(&format!(
                "requests with the credential `{name}` will be refused: {cause}"
            ));
        }
        let ports = self.settings.publish.iter();
        let ports: Result<Vec<_>, _> = ports.map(|text| PortMapping::parse(text)).collect();
        report::publish(server, &ports?)?;
        let start = self.start_of_command(server, locked.screen.as_ref(), workdir_guard)?;

        let report = &locked.report;
        let secret_files = &self.secret_files;
        let renew = &|secrets| server.renew_secrets(secrets);
        thread::scope(|scope| {
            // Each thread ends when its sender is dropped, at the end of this closure.
            let (_follow_log, stopped) = mpsc::channel();
            thread::Builder::new().spawn_scoped(scope, move || report.follow(server, &stopped))?;
            let (_watch_files, stopped) = mpsc::channel();
            let watch_files = move || secret_files.watch(&stopped, renew);
            thread::Builder::new().spawn_scoped(scope, watch_files)?;
            let (_renew_logins, stopped) = mpsc::channel();
            if let Some(profile) = &self.profile {
                let config = &self.config;
                let renew_logins = move || {
                    for problem in profile.keep_logins_fresh(config, &stopped, renew) {
                        print_notice(&problem);
                    }
                };
                thread::Builder::new().spawn_scoped(scope, renew_logins)?;
            }
            session::run(&mut locked.sandbox, start, &self.events)
        })
    }

    fn start_of_command<'a>(
        &self,
        server: &Server,
        screen: Option<&'a Screen>,
        workdir_guard: &'a WorkdirGuard,
    ) -> Result<session::Start<'a>> {
        let (mut files, trust) = server.trust()?;
        files.insert(view::NSS_FILE.into(), trust::nss_database(&files)?);
        files.extend(self.resolver_files.clone());
        let profile = self.profile.as_ref();
        let sources = environment::Sources {
            user: &self.user,
            trust,
            profile: profile.map(|it| it.variables.clone()).unwrap_or_default(),
            settings: &self.settings,
        };
        let timeout = self.settings.timeout.as_deref();
        Ok(session::Start {
            environment: environment::assemble(sources, |value| self.holds_secret(value))?,
            files,
            screen,
            timeout: timeout.map(parse_duration).transpose()?,
            workdir_guard,
        })
    }
}

/// A missing secret does not stop a run from starting. A secret that is there, but could not be
/// kept out of responses, does.
fn refuse_unmaskable(keyring: &Keyring) -> Result<()> {
    for (name, cause) in keyring.unavailable() {
        if let Unavailable::Bad(bad) = &cause
            && !matches!(bad, BadSecret::Empty)
        {
            bail!(BadParameters(vec![format!(
                "the secret of the credential `{name}` cannot be used: {cause}"
            )]));
        }
    }
    Ok(())
}
