//! Docker and Podman behind the command line that they have in common.

use std::{fs, path::Path, process::Command};

use postern_testkit::{Docker, Finished, IMAGE, Podman, World, eventually, finish};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Docker,
    Podman,
}

pub enum Engine<'a> {
    Docker(Docker<'a>),
    Podman(Podman<'a>),
}

impl<'a> Engine<'a> {
    /// The engine, with the runtime `postern`, whose default policy is the world's `policy.yaml`.
    /// The world's daemon must be running.
    pub fn with_postern(world: &'a World, kind: Kind) -> Self {
        let engine = Self::start(world, kind);
        install_policy(world, "default");
        engine.register(world, "postern", &[]);
        engine
    }

    pub fn start(world: &'a World, kind: Kind) -> Self {
        match kind {
            Kind::Docker => Self::Docker(Docker::start(world, &json!({}))),
            Kind::Podman => Self::Podman(Podman::start(world, "")),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Docker(_) => "docker",
            Self::Podman(_) => "podman",
        }
    }

    /// Any program, on the machine as the engine sees it.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        match self {
            Self::Docker(docker) => docker.program(program),
            Self::Podman(podman) => podman.program(program),
        }
    }

    /// `postern setup ENGINE`.
    pub fn setup(&self, world: &World) -> Command {
        let mut command = self.program(&world.binary);
        command.args(["setup", self.name()]);
        command
    }

    #[track_caller]
    pub fn register(&self, world: &World, runtime: &str, flags: &[&str]) {
        finish(
            self.setup(world)
                .args(["--yes", "--name", runtime])
                .args(flags),
        )
        .ok();
        if let Self::Docker(docker) = self {
            eventually("Docker has the runtime", || {
                let runtimes = docker.ok(&["info", "--format", "{{json .Runtimes}}"]);
                runtimes.contains(&format!("\"{runtime}\":")).then_some(())
            });
        }
    }

    /// The client, with the words of `line`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(self.name());
        command.args(line.split_whitespace());
        command
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        finish(&mut self.command(line)).ok()
    }

    /// `run --runtime postern FLAGS IMAGE bash -c SCRIPT`.
    pub fn run(&self, flags: &str, script: &str) -> Finished {
        let line = format!("run --runtime postern {flags} {IMAGE} bash -c");
        finish(self.command(&line).arg(script))
    }

    /// Starts a container that waits, and returns the id of its run.
    #[track_caller]
    pub fn start_idle(&self, flags: &str) -> String {
        let started = self.run(&format!("-d {flags}"), "trap exit TERM; sleep 600 & wait");
        started.ok()[..12].to_owned()
    }

    pub fn exec(&self, flags_and_container: &str, script: &str) -> Finished {
        let line = format!("exec {flags_and_container} bash -c");
        finish(self.command(&line).arg(script))
    }
}

/// Makes the world's `policy.yaml` the policy that containers know by `name`.
pub fn install_policy(world: &World, name: &str) {
    world.write(&format!("policies/{name}.yaml"), world.read("policy.yaml"));
    fs::copy(
        world.path("origin-ca.pem"),
        world.path("policies/origin-ca.pem"),
    )
    .unwrap();
}

/// What `postern runs ID` prints.
#[track_caller]
pub fn inspect_run(world: &World, id: &str) -> Value {
    serde_json::from_str(&finish(&mut world.postern(&["runs", id])).ok()).unwrap()
}

/// Waits until the run has ended, for this cause, and its log is sealed.
#[track_caller]
pub fn assert_ends(world: &World, id: &str, cause: &str) {
    eventually("the log is sealed", || {
        (finish(&mut world.postern(&["audit", "verify", id])).status == 0).then_some(())
    });
    assert_eq!(inspect_run(world, id)["ending"]["cause"], cause);
}
