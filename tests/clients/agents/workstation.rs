//! A developer's machine: an ordinary user with the agents in their home, and the daemon.

use std::{
    fs,
    net::Ipv4Addr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use postern_testkit::{Daemon, Finished, KEY, Log, Running, World, finish};
use serde_json::{Value, json};

use crate::{
    bearer,
    programs::{outside, tools},
    world,
};

pub const HOME: &str = "/run/home/dev";
const UID: u32 = 4242;
const NODE: &str = ".nvm/versions/node/v24.16.0";
/// Has the mock's model call the agent's shell tool.
pub const TASK: &str = "'Task: [[sh task.sh]]'";

/// A mock's folder, command, address and hosts. Each address is routed to loopback.
pub struct Origin {
    pub folder: &'static str,
    pub command: [&'static str; 2],
    pub address: Ipv4Addr,
    pub hosts: &'static [&'static str],
}

const PROVIDERS: Origin = Origin {
    folder: "agents",
    command: ["python", "providers.py"],
    address: Ipv4Addr::new(93, 184, 216, 2),
    hosts: &[
        "api.anthropic.com",
        "api.openai.com",
        "auth.openai.com",
        "chatgpt.com",
        "cloudcode-pa.googleapis.com",
        "gateway.test",
        "generativelanguage.googleapis.com",
        "oauth2.googleapis.com",
        "platform.claude.com",
        "raw.githubusercontent.com",
    ],
};
pub const GITHUB: Origin = Origin {
    folder: "github",
    command: ["node", "server.mjs"],
    address: Ipv4Addr::new(93, 184, 216, 3),
    hosts: &["api.github.com", "github.com"],
};
pub const REGISTRY: Origin = Origin {
    folder: "registries",
    command: ["python", "server.py"],
    address: Ipv4Addr::new(93, 184, 216, 4),
    hosts: &["files.test", "index.test"],
};

/// One of the agents, and the arguments with which it does a task unattended.
#[derive(Clone, Copy)]
pub struct Agent {
    pub command: &'static str,
    pub key_variable: &'static str,
}

pub const CLAUDE: Agent = Agent {
    command: "claude --allowedTools Bash -p",
    key_variable: "ANTHROPIC_API_KEY",
};
pub const CODEX: Agent = Agent {
    command: "codex exec",
    key_variable: "OPENAI_API_KEY",
};
pub const GEMINI: Agent = Agent {
    command: "gemini --yolo -p",
    key_variable: "GEMINI_API_KEY",
};
pub const OPENCODE: Agent = Agent {
    command: "opencode run",
    key_variable: "ANTHROPIC_API_KEY",
};
pub const AIDER: Agent = Agent {
    command: "aider --message",
    key_variable: "ANTHROPIC_API_KEY",
};

pub struct Workstation {
    _daemon: Daemon,
    _mocks: Vec<Running>,
    pub world: World,
}

impl Workstation {
    /// With the model providers as the only origins.
    pub fn start() -> Self {
        Self::with_origins(&[])
    }

    /// With more origins, each with the `Authorization` that it demands.
    pub fn with_origins(origins: &[(Origin, String)]) -> Self {
        let world = world();
        world.sh("ip route add local 93.184.216.0/29 dev lo");
        world.dns_server(|name, _| {
            let mut origins = [PROVIDERS, GITHUB, REGISTRY].into_iter();
            let origin = origins.find(|origin| origin.hosts.contains(&name));
            Some(origin.map(|origin| origin.address).into_iter().collect())
        });
        world.configure(&format!(
            "dns: {{servers: [127.0.0.1]}}\nextraCaFile: origin-ca.pem\n\
             operators: {{root: {{uid: 0, role: admin}}, \
                          dev: {{uid: {UID}, role: member, cgroups: []}}}}"
        ));
        let mut mocks = vec![serve(&world, &PROVIDERS, &bearer())];
        for (origin, authorization) in origins {
            mocks.push(serve(&world, origin, authorization));
        }
        let daemon = world.daemon();

        let mut home = world.command("bash");
        home.current_dir(world.path(""))
            .arg(world.path("agents/home.sh"))
            .args([installed_agents(), tools().join("bin/gh")])
            .arg(&world.binary);
        finish(&mut home).ok();
        Self {
            _daemon: daemon,
            _mocks: mocks,
            world,
        }
    }

    /// A script as the user, in their project, with no key.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.world.command("bash");
        command
            .args(["-ec", script])
            .uid(UID)
            .gid(UID)
            .current_dir(format!("{HOME}/site"))
            .env("HOME", HOME)
            .env("LANG", "C.UTF-8")
            .env(
                "PATH",
                format!("{HOME}/.local/bin:{HOME}/{NODE}/bin:/usr/bin:/bin"),
            )
            .env("POSTERN_CONFIG", self.world.path("config.yaml"));
        command
    }

    /// Postern as sudo would start it for the user: as root, with the system's `PATH`.
    pub fn under_sudo(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.postern(arguments);
        command
            .current_dir(format!("{HOME}/site"))
            .env("SUDO_UID", UID.to_string());
        command
    }

    /// The output of a script of the user's that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        finish(&mut self.shell(script)).ok()
    }

    /// Writes one of the user's files, by its path in their home.
    pub fn write(&self, path: &str, content: impl AsRef<str>) {
        let mut command = self.shell(r#"mkdir -p "${FILE%/*}"; printf %s "$CONTENT" > "$FILE""#);
        command.env("FILE", format!("{HOME}/{path}"));
        finish(command.env("CONTENT", content.as_ref())).ok();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(format!("{HOME}/{path}"))
            .unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
    }

    /// `postern run` with these arguments, and the key that `agent` wants.
    pub fn run_with_key(&self, agent: Agent, arguments: &str) -> Finished {
        let mut command = self.shell(&format!("postern run {arguments}"));
        finish(command.env(agent.key_variable, KEY))
    }

    /// A script in a run under Claude Code's profile.
    pub fn run_script(&self, script: &str) -> Finished {
        self.write("site/script.sh", script);
        self.run_with_key(CLAUDE, "--profile claude sh -e script.sh")
    }

    /// A script of the user's, whose agents reach the mocks directly.
    pub fn without_postern(&self, script: &str) -> Finished {
        let hosts = format!("{} {}\n", PROVIDERS.address, PROVIDERS.hosts.join(" "));
        let hosts = self.world.write("hosts", hosts);
        self.world
            .sh(&format!("mount --bind {} /etc/hosts", hosts.display()));
        let mut command = self.shell(script);
        for variable in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"] {
            command.env(variable, self.world.path("origin-ca.pem"));
        }
        finish(&mut command)
    }

    /// The requests that the model providers have had.
    pub fn received(&self) -> Vec<Value> {
        let lines = self.world.read("agents/received");
        let parse = |line| serde_json::from_str(line).unwrap();
        lines.lines().map(parse).collect()
    }

    /// The records of all runs so far.
    pub fn log(&self) -> Log {
        let mut records = Vec::new();
        for run in fs::read_dir(self.world.path("state/runs")).unwrap() {
            let id = run.unwrap().file_name();
            records.extend(self.world.log_of(id.to_str().unwrap()).0);
        }
        Log(records)
    }

    /// Asserts that the run succeeded, that nothing of note was refused, and that a model was used.
    #[track_caller]
    pub fn assert_went_smoothly(&self, finished: &Finished) {
        assert_eq!(finished.status, 0, "{finished}");
        assert!(!finished.stderr.contains("refused"), "{finished}");
        let log = self.log();
        let loud = log.all(json!({"decision": "refused", "quiet": null}));
        assert_eq!(loud, [&Value::Null; 0], "{finished}");
        let mut usages = log.0.iter().map(|record| &record["usage"]);
        let is_counted = |usage: &Value| usage["outputTokens"] == 10 && usage["estimated"] == false;
        assert!(usages.any(is_counted), "no usage is on record: {finished}");
    }
}

/// Starts a mock in a copy of its folder. It demands the header `authorization`.
fn serve(world: &World, origin: &Origin, authorization: &str) -> Running {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/clients");
    let folder = world.path(origin.folder);
    world.write(&format!("{}/received", origin.folder), "");
    for source in ["mock", origin.folder] {
        for entry in fs::read_dir(sources.join(source)).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
    }
    std::os::unix::fs::symlink(tools().join("node_modules"), folder.join("node_modules")).unwrap();

    let (certificate, key) = world.certificate(origin.folder, origin.hosts);
    let [program, script] = origin.command;
    let mut command = outside(world, program);
    command
        .current_dir(folder)
        .env("MOCK_ADDRESS", origin.address.to_string())
        .arg(script)
        .args([certificate, key])
        .arg(authorization);
    let mut server = Running::start(&mut command);
    assert_eq!(server.line(), "ready");
    server
}

fn installed_agents() -> PathBuf {
    let agents = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/agents");
    assert!(
        agents.join("installed").exists(),
        "the agents are not installed: use `cargo xtask test`"
    );
    agents
}
