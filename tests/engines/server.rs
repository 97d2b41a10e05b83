//! A container that serves HTTP, and tells the test what it received.

use postern_testkit::{IMAGE, eventually, finish};

use crate::wrapper::engine::Engine;

pub const PROGRAM: &str = include_str!("server.py");

pub struct Server<'a> {
    engine: &'a Engine<'a>,
    name: &'a str,
}

impl<'a> Server<'a> {
    /// Returns once the container `name` listens on `ports`, which are separated by spaces.
    #[track_caller]
    pub fn start(engine: &'a Engine, name: &'a str, flags: &str, ports: &str) -> Self {
        let line = format!("run -d --name {name} {flags} {IMAGE} python3 -c");
        let mut command = engine.command(&line);
        finish(command.args([PROGRAM, name]).args(ports.split(' '))).ok();
        let server = Self { engine, name };
        eventually("the server listens", || {
            server.output().starts_with("ready").then_some(())
        });
        server
    }

    pub fn address(&self) -> String {
        address_of(self.engine, self.name)
    }

    /// Checks the path and `Authorization` header of every request so far, in any order.
    #[track_caller]
    pub fn assert_received(&self, expected: &[&str]) {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        // The engine copies a container's output a moment after it is written.
        let output = eventually("the server has logged its requests", || {
            Some(self.output()).filter(|output| output.lines().count() > expected.len())
        });
        let mut received: Vec<&str> = output.lines().skip(1).collect();
        received.sort_unstable();
        assert_eq!(received, expected, "at {}", self.name);
    }

    fn output(&self) -> String {
        self.engine.ok(&format!("logs {}", self.name))
    }
}

/// The address of a container that is on one network.
pub fn address_of(engine: &Engine, container: &str) -> String {
    let template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
    let mut command = engine.command("inspect --format");
    finish(command.args([template, container])).ok()
}
