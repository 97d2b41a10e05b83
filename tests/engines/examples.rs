//! The shipped Compose and dev container examples, under the real clients.
//!
//! The files are used as they are. Local images stand in for the two that they name, as a test has
//! no registry.

use std::{path::Path, process::Command};

use postern_testkit::{IMAGE, World, eventually, finish};
use serde_json::json;

use crate::{
    server::PROGRAM,
    world,
    wrapper::engine::{Engine, Kind},
};

/// Copies the example to `work/project`, and takes the steps of `docs/compose.md`.
fn set_up<'a>(world: &'a World, example: &str) -> Engine<'a> {
    let deploy = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy");
    let deploy = deploy.display();
    world.sh(&format!("cp -r {deploy}/{example} project"));
    let engine = Engine::start(world, Kind::Docker);
    for name in ["agent", "database"] {
        world.sh(&format!(
            "install -D -m 644 -t ../policies {deploy}/compose/{name}.yaml"
        ));
        let policy = world.path(&format!("policies/{name}.yaml"));
        let flags = ["--policy", policy.to_str().unwrap()];
        engine.register(world, &format!("postern-{name}"), &flags);
    }

    let add_programs = r#"printf %s "$0" >/server.py
        printf '#!/bin/sh\ncurl -s 127.0.0.1:5432\n' >/usr/bin/pg_isready
        chmod +x /usr/bin/pg_isready"#;
    let line = format!("run --name base --network none {IMAGE} sh -ec");
    finish(engine.command(&line).args([add_programs, PROGRAM])).ok();
    let serve = r#"CMD ["python3", "/server.py", "database", "5432"]"#;
    finish(
        engine
            .command("commit --change")
            .args([serve, "base", "postgres:17"]),
    )
    .ok();
    engine.ok("commit base node:24");
    engine
}

/// `in_agent` runs a script in the agent's container.
fn check_the_agent(world: &World, engine: &Engine, in_agent: impl Fn() -> Command) {
    let run = |script: &str| finish(in_agent().args(["sh", "-c", script]));
    assert_eq!(run("curl -sS db:5432").ok(), "database");
    run("curl -sS https://other.test").complains("Could not resolve");
    assert_ne!(run("printenv ANTHROPIC_API_KEY").ok(), "");

    run("python3 /server.py agent 3000 3001 >/dev/null 2>&1 &").ok();
    eventually("the published port answers", || {
        let fetched = finish(world.command("curl").args(["-m5", "127.0.0.1:3000"]));
        (fetched.stdout == "agent ").then_some(())
    });

    let id_of = |service| {
        engine.ok(&format!(
            "ps -q --filter label=com.docker.compose.service={service}"
        ))
    };
    let tunnel = json!({"service": "db", "decision": "allowed"});
    world.log_of(&id_of("agent")).find(tunnel);
    // The database is locked too, so the agent cannot have it connect anywhere.
    let from_database = engine.exec(&id_of("db"), "curl -sS agent:3000");
    from_database.complains("Could not resolve");
}

#[test]
fn the_compose_example_works() {
    let world = world();
    let _daemon = world.daemon();
    let engine = set_up(&world, "compose");
    let compose = |line: &str| {
        let mut command = engine.program("docker-compose");
        command.args(["--project-directory", "project"]);
        command.args(line.split(' '));
        command
    };
    finish(&mut compose("up --detach --wait")).ok();
    check_the_agent(&world, &engine, || compose("exec -T agent"));
    finish(&mut compose("down --timeout 0")).ok();
}

#[test]
fn the_dev_container_example_works() {
    let world = world();
    let _daemon = world.daemon();
    let engine = set_up(&world, "devcontainer");
    let devcontainer = |subcommand| {
        let mut command = engine.program("devcontainer");
        command.args([subcommand, "--workspace-folder", "project"]);
        command
    };
    world.sh("git init -q project");
    finish(&mut devcontainer("up")).ok();
    check_the_agent(&world, &engine, || devcontainer("exec"));

    let succeeds = |script| finish(devcontainer("exec").args(["sh", "-c", script])).status == 0;
    assert!(succeeds("touch notes.txt"));
    assert!(world.path("work/project/notes.txt").exists());
    assert!(!succeeds("touch .git/hooks/pre-commit || mv .git aside"));
    assert!(!succeeds(
        "touch .devcontainer/compose.yaml || mv .devcontainer aside"
    ));
}
