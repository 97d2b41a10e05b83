//! A Docker daemon for one test.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{IMAGE, node::Node};
use crate::{
    process::{Running, eventually, finish},
    programs,
    world::World,
};

/// A running `dockerd` that has [`IMAGE`]. Dropping it ends the engine and its containers.
///
/// Its bridges, firewall rules and published ports are in the world's network namespace. Its
/// `/etc/resolv.conf` is the world's `docker/resolv.conf`.
pub struct Docker<'a> {
    dockerd: Running,
    node: Node<'a>,
}

impl<'a> Docker<'a> {
    /// `config` becomes the contents of [`Docker::config_file`].
    pub fn start(world: &'a World, config: &Value) -> Self {
        let node = Node::start(world, "docker", "docker");
        fs::write(node.path("etc/daemon.json"), config.to_string()).unwrap();
        let docker = Self {
            dockerd: start_dockerd(&node),
            node,
        };
        let image = programs::engines().join("image.tar");
        docker.ok(&["import", image.to_str().unwrap(), IMAGE]);
        docker
    }

    /// The file that the engine sees as `/etc/docker/daemon.json`.
    pub fn config_file(&self) -> PathBuf {
        self.node.path("etc/daemon.json")
    }

    /// Has the engine read its configuration again, and waits until it has.
    pub fn reload(&mut self) {
        let reloads = |log: String| log.matches("Reloaded configuration").count();
        let before = reloads(self.dockerd.stderr());
        self.dockerd.signal(Signal::SIGHUP);
        eventually("Docker reloads its configuration", || {
            (reloads(self.dockerd.stderr()) > before).then_some(())
        });
    }

    /// Stops the engine in good order, and starts it again.
    pub fn restart(&mut self) {
        self.dockerd.signal(Signal::SIGTERM);
        eventually("Docker stops", || self.dockerd.has_ended().then_some(()));
        self.dockerd = start_dockerd(&self.node);
    }

    /// The `docker` client.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.node.command("docker");
        command.args(arguments);
        command
    }

    /// The output of a `docker` command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        finish(&mut self.command(arguments)).ok()
    }

    /// Any program where the engine runs, such as `docker-compose`, `devcontainer` or Postern.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        self.node.command(program)
    }
}

/// Returns once the engine answers.
fn start_dockerd(node: &Node) -> Running {
    let mut dockerd = Running::start(
        node.command("dockerd")
            .args(["--exec-opt", "native.cgroupdriver=cgroupfs"])
            .args(["--group", "root", "--data-root"])
            .arg(node.path("data/root")),
    );
    eventually("Docker is ready", || {
        assert!(!dockerd.has_ended(), "Docker ended");
        dockerd.stderr().contains("API listen on").then_some(())
    });
    dockerd
}
