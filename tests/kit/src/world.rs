//! The namespaces and files of one test.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{
    cgroup::PrivateRun,
    pki::Pki,
    process::{Finished, Running, finish},
};

/// The secret, which Postern finds in `$TEST_KEY`.
pub const KEY: &str = "pk-test-4f9A2c71e0B85d36Z";

/// Making one moves this thread, and all that it starts from then on, into new namespaces.
pub struct World {
    pub binary: PathBuf,
    pub runtime: Runtime,
    pub(crate) pki: Pki,
    folder: tempfile::TempDir,
    runs: AtomicUsize,
    /// `None` if `/run` is the machine's, whose claims may be anybody's.
    private_run: Option<PrivateRun>,
}

impl World {
    pub fn new(binary: &str) -> Self {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)
            .expect("the tests need root: use `cargo xtask test`");
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )
        .unwrap();
        // So that pins and claims vanish with the test, and no test sees another's.
        for (kind, path, options) in [
            ("bpf", "/sys/fs/bpf", "mode=700"),
            ("tmpfs", "/run", "mode=755"),
        ] {
            mount(
                Some(kind),
                path,
                Some(kind),
                MsFlags::empty(),
                Some(options),
            )
            .unwrap();
        }
        let world = Self {
            private_run: Some(PrivateRun::open()),
            ..Self::in_place(binary)
        };
        world.sh("ip link set lo up");
        world
    }

    /// For a caller that is already in a network namespace with no way out.
    pub fn in_place(binary: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("postern-test-")
            .tempdir_in("/tmp")
            .unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let world = Self {
            binary: binary.into(),
            runtime,
            pki: Pki::new(),
            folder,
            runs: AtomicUsize::new(0),
            private_run: None,
        };

        fs::create_dir(world.path("work")).unwrap();
        for (path, mode) in [("", 0o755), ("work", 0o777)] {
            fs::set_permissions(world.path(path), fs::Permissions::from_mode(mode)).unwrap();
        }
        world.write("origin-ca.pem", world.pki.pem());
        world.configure("");
        world
    }

    /// Whether [`World::new`] made it, with namespaces and a `/run` of its own.
    pub(crate) fn is_private(&self) -> bool {
        self.private_run.is_some()
    }

    /// The policy, the state and the secrets are here. Commands work in `work`, below it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(&path, contents))
            .unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name))
            .unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Writes the node's configuration, with these lines added.
    pub fn configure(&self, more: &str) {
        self.write(
            "config.yaml",
            format!(
                "version: 1\nstateDir: state\nsocket: control.sock\nmasterKeyFile: keys/master.key\n{more}\n"
            ),
        );
    }

    /// Writes `policy.yaml`. `UPSTREAM` in it stands for what leads to this world's origins.
    pub fn policy(&self, yaml: &str) -> PathBuf {
        let upstream = "upstream: {addresses: [127.0.0.1], allowAddresses: [127.0.0.0/8], caFile: origin-ca.pem}";
        self.write(
            "policy.yaml",
            format!("version: 1\n{}\n", yaml.replace("UPSTREAM", upstream)),
        )
    }

    /// A policy in which `api.test` gets the key as a bearer token, and `open.test` nothing. `more`
    /// goes on from the service `api`.
    pub fn usual_policy(&self, more: &str) -> PathBuf {
        self.policy(&format!(
            "credentials:
  key: {{hosts: [api.test], secret: {{env: TEST_KEY}}, inject: bearer, UPSTREAM}}
services:
  open: {{host: open.test, allow: ['* /**'], UPSTREAM}}
  api:
    host: api.test
    credential: key
    allow: ['* /**']
{more}"
        ))
    }

    /// A certificate from the origins' CA and its key, as `NAME.pem` and `NAME.key`, for a real
    /// server.
    pub fn certificate(&self, name: &str, hosts: &[&str]) -> (PathBuf, PathBuf) {
        let (certificate, key) = self.pki.issue(hosts);
        (
            self.write(&format!("{name}.pem"), certificate),
            self.write(&format!("{name}.key"), key),
        )
    }

    /// With nothing from the caller's environment, so no proxy and no trust.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(self.path("work"));
        command
    }

    /// Outside any run.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        finish(self.command("sh").args(["-ec", script])).ok()
    }

    pub fn postern(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command
            .args(arguments)
            .env("POSTERN_CONFIG", self.path("config.yaml"))
            .env("TEST_KEY", KEY);
        command
    }

    /// `postern run` under `policy.yaml`, up to and with `--`.
    pub fn run_with(&self, flags: &[&str]) -> Command {
        let id = format!("r{}", self.runs.fetch_add(1, Relaxed) + 1);
        let mut command = self.postern(&["run", "--id", &id, "--policy"]);
        command.arg(self.path("policy.yaml")).args(flags).arg("--");
        command
    }

    pub fn run(&self, script: &str) -> Finished {
        finish(self.run_with(&[]).args(["bash", "-c", script]))
    }

    pub fn python(&self, program: &str) -> Finished {
        finish(self.run_with(&[]).args(["python3", "-uc", program]))
    }

    /// A run that takes its commands from [`Running::ask`].
    pub fn shell(&self) -> Running {
        Running::start(self.run_with(&[]).arg("bash"))
    }

    /// That of the latest `postern run`.
    pub fn log(&self) -> Log {
        self.log_of(&format!("r{}", self.runs.load(Relaxed)))
    }

    pub fn log_of(&self, id: &str) -> Log {
        self.log_in(&format!("state/runs/{id}"))
    }

    pub(crate) fn log_in(&self, folder: &str) -> Log {
        let text = self.read(&format!("{folder}/audit.jsonl"));
        assert!(!text.contains(KEY), "the key is in the log");
        let whole = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        Log(whole
            .map(|line| serde_json::from_str(line).unwrap())
            .collect())
    }

    /// A plain TCP server, with a thread for each connection.
    pub fn tcp_server(&self, port: u16, serve: impl Fn(TcpStream) + Send + Sync + 'static) {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let serve = Arc::new(serve);
        listener.set_nonblocking(true).unwrap();
        self.runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let stream = stream.into_std().unwrap();
                let serve = serve.clone();
                stream.set_nonblocking(false).unwrap();
                std::thread::spawn(move || serve(stream));
            }
        });
    }
}

pub struct Log(pub Vec<Value>);

impl Log {
    /// The records that have all of `pattern`'s fields.
    pub fn all(&self, pattern: Value) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|record| {
                pattern
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(key, value)| record[key] == *value)
            })
            .collect()
    }

    /// How many events those stand for.
    pub fn count(&self, pattern: Value) -> u64 {
        self.all(pattern)
            .iter()
            .map(|record| record["count"].as_u64().unwrap_or(1))
            .sum()
    }

    /// The first, which must be there.
    #[track_caller]
    pub fn find(&self, pattern: Value) -> &Value {
        let whole = || {
            self.0
                .iter()
                .take(200)
                .map(|record| format!("{record}\n"))
                .collect::<String>()
        };
        self.all(pattern.clone())
            .first()
            .unwrap_or_else(|| panic!("no {pattern} in\n{}", whole()))
    }
}
