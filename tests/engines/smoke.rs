//! The engines themselves, without Postern. If one of these fails, the fault is in the test kit or
//! the machine.

use postern_testkit::{Docker, IMAGE, Podman, World, eventually, finish};
use serde_json::json;

use crate::world;

/// A container serves a file. A sibling fetches it by name, and the node through a published port.
fn check_networks(world: &World, engine: impl Fn(&[&str]) -> String) {
    engine(&["network", "create", "app"]);
    let server = "run -d --name web --network app -p 127.0.0.1:8080:80";
    let serve = "echo hello > /tmp/file; exec python3 -m http.server -d /tmp 80";
    let mut arguments: Vec<&str> = server.split(' ').collect();
    arguments.extend([IMAGE, "sh", "-c", serve]);
    engine(&arguments);

    eventually("the published port answers", || {
        let fetched = finish(world.command("curl").arg("http://127.0.0.1:8080/file"));
        (fetched.stdout == "hello\n").then_some(())
    });
    let fetch = "curl -sS http://web/file";
    let fetched = engine(&["run", "--network", "app", IMAGE, "sh", "-c", fetch]);
    assert_eq!(fetched, "hello");
}

#[test]
fn docker_has_networks_published_ports_and_a_configuration() {
    let world = world();
    let mut docker = Docker::start(&world, &json!({}));
    let config = json!({"runtimes": {"other": {"path": "/usr/sbin/runc"}}});
    std::fs::write(docker.config_file(), config.to_string()).unwrap();
    docker.reload();
    let output = docker.ok(&["run", "--runtime", "other", IMAGE, "echo", "hello"]);
    assert_eq!(output, "hello");

    docker.restart();
    check_networks(&world, |arguments| docker.ok(arguments));
}

#[test]
fn podman_has_networks_published_ports_and_a_configuration() {
    let world = world();
    let podman = Podman::start(&world, "[containers]\nenv = ['GREETING=hello']");
    assert_eq!(podman.ok(&["run", IMAGE, "printenv", "GREETING"]), "hello");
    check_networks(&world, |arguments| podman.ok(arguments));
}
