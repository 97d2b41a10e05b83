//! The two ways in which a run is served, and the users behind them.

use std::{fs, os::unix::process::CommandExt, process::Command};

use postern_testkit::{Daemon, Finished, Log, Running, World, finish};

const OPERATORS: &str = "
allowAddresses: [127.0.0.0/8]
operators:
  root: {uid: 0, role: admin}
  alice: {uid: 61001, role: member, workspace: team}
  bob: {uid: 61002, role: member, workspace: team}
  carol: {uid: 61003, role: auditor, workspace: team}
  erin: {uid: 61005, role: admin, workspace: team}
  dave: {uid: 61004, role: member, workspace: other}";

/// Somebody at a terminal. Root's runs serve themselves, and the daemon serves the others'.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum User {
    Root = 0,
    Alice = 61001,
    /// A member of Alice's workspace.
    Bob = 61002,
    /// An auditor of Alice's workspace.
    Carol = 61003,
    /// A member of another workspace.
    Dave = 61004,
    /// An admin of Alice's workspace.
    Erin = 61005,
}

/// One user for each way in which a run is served.
pub const BOTH_WAYS: [User; 2] = [User::Root, User::Alice];

/// Adds the users to the world's configuration, and starts the daemon.
pub fn daemon_with_users(world: &World) -> Daemon {
    world.write("config.yaml", world.read("config.yaml") + OPERATORS);
    // The build may be in a folder that only root can enter.
    let binary = world.path("postern");
    if fs::hard_link(&world.binary, &binary).is_err() {
        fs::copy(&world.binary, &binary).unwrap();
    }
    world.daemon()
}

impl User {
    pub fn command(self, world: &World, arguments: &[&str]) -> Command {
        if self == Self::Root {
            return world.postern(arguments);
        }
        let mut command = world.command(world.path("postern"));
        let as_root = world.postern(&[]);
        for (name, value) in as_root.get_envs() {
            command.env(name, value.unwrap());
        }
        command.args(arguments).uid(self as u32).gid(self as u32);
        command
    }

    pub fn postern(self, world: &World, arguments: &[&str]) -> Finished {
        finish(&mut self.command(world, arguments))
    }

    /// `postern run` under `policy.yaml`, up to and with `--`.
    pub fn run(self, world: &World, id: &str, flags: &[&str]) -> Command {
        let mut command = self.command(world, &["run", "--id", id, "--policy", "../policy.yaml"]);
        command.args(flags).arg("--");
        command
    }

    /// `command` with a pseudoterminal, all of whose output is the result's standard output.
    pub fn on_a_terminal(self, world: &World, command: &Command) -> Command {
        let mut python = world.command("python3");
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
        python.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            python.env(name, value.unwrap());
        }
        python.uid(self as u32).gid(self as u32);
        python
    }

    /// A run whose shell has started.
    pub fn shell(self, world: &World, id: &str, flags: &[&str]) -> Running {
        let mut shell = Running::start(self.run(world, id, flags).arg("bash"));
        assert_eq!(shell.ask("echo ready"), "ready");
        shell
    }

    pub fn log(self, world: &World, id: &str) -> Log {
        let lines = self.postern(world, &["audit", "show", id, "--json"]).ok();
        let records = lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap());
        Log(records.collect())
    }
}
