//! A container that stops and starts again is the same run.

use postern_testkit::{World, eventually, finish};
use serde_json::{Value, json};

use super::{
    engine::{Engine, Kind, assert_ends, inspect_run, install_policy},
    under_each_engine,
};
use crate::world;

/// Each call takes 4,000 bytes of the budget.
const FETCH: &str = "curl -sS -o /dev/null -w '%{http_code}' https://open.test/bytes/4000";
const SHOW_CA: &str = "cat /run/postern/ca.pem";

/// Makes the stored run look as it does to the first daemon after a reboot.
fn pretend_reboot(world: &World, id: &str) {
    let file = format!("state/runs/{id}/run.json");
    let mut state: Value = serde_json::from_str(&world.read(&file)).unwrap();
    state["boot"] = "an earlier boot".into();
    world.write(&file, state.to_string());
}

under_each_engine!(a_restarted_container_keeps_its_ca_its_budget_and_its_policy);
fn a_restarted_container_keeps_its_ca_its_budget_and_its_policy(kind: Kind) {
    let world = world();
    world.origin();
    world.usual_policy("limits: {receivedBytes: 16000}");
    let daemon = world.daemon();
    let engine = Engine::with_postern(&world, kind);
    let id = engine.start_idle("--name agent");
    let ca = engine.exec("agent", SHOW_CA).ok();
    assert_eq!(engine.exec("agent", FETCH).ok(), "200");

    world.write("policies/default.yaml", "not even a policy");
    engine.ok("restart agent");
    assert_eq!(engine.exec("agent", FETCH).ok(), "200");

    engine.ok("stop agent");
    eventually("the run is listed as stopped", || {
        let listing = finish(&mut world.postern(&["runs"])).ok();
        let row = listing.lines().find(|row| row.starts_with(&id))?;
        (row.contains("stopped") && row.ends_with("agent")).then_some(())
    });
    drop(daemon);
    let daemon = world.daemon();
    engine.ok("start agent");
    assert_eq!(engine.exec("agent", FETCH).ok(), "200");

    drop(daemon);
    engine.ok("stop agent");
    pretend_reboot(&world, &id);
    let _daemon = world.daemon();
    engine.ok("start agent");
    assert_eq!(engine.exec("agent", FETCH).ok(), "200");

    assert_eq!(engine.exec("agent", SHOW_CA).ok(), ca);
    assert_eq!(inspect_run(&world, &id)["receivedBytes"], 16000);
    engine.ok("restart agent");
    assert_ne!(engine.exec("agent", FETCH).stdout, "200");
    world
        .log_of(&id)
        .find(json!({"code": "received_budget_spent"}));
    engine.ok("stop agent");
    engine.ok("rm agent");
    assert_ends(&world, &id, "removed");
}

under_each_engine!(an_ended_run_keeps_its_container_from_starting);
fn an_ended_run_keeps_its_container_from_starting(kind: Kind) {
    let world = world();
    world.origin();
    world.configure("audit: {retention: 1s}");
    world.usual_policy("");
    let daemon = world.daemon();
    let engine = Engine::with_postern(&world, kind);
    let running = engine.start_idle("--name running");
    let stopped = engine.start_idle("--name stopped");
    engine.ok("stop stopped");
    world.usual_policy("limits: {ttl: 5s}");
    install_policy(&world, "default");
    let expiring = engine.start_idle("--name expiring");

    finish(&mut world.postern(&["revoke", &running, &stopped])).ok();
    assert_ne!(engine.exec("running", FETCH).stdout, "200");
    engine.ok("stop running expiring");
    assert_ends(&world, &expiring, "expired");

    // Retention runs when a daemon starts, and must not free a container of its ended run.
    drop(daemon);
    pretend_reboot(&world, &stopped);
    let _daemon = world.daemon();
    for (name, cause) in [
        ("running", "revoked"),
        ("stopped", "revoked"),
        ("expiring", "expired"),
    ] {
        let started = finish(&mut engine.command(&format!("start {name}")));
        assert_ne!(started.complains(&format!("has ended ({cause})")).status, 0);
    }

    engine.ok("rm running stopped expiring");
    eventually("the daemon lets go of the runs", || {
        (finish(&mut world.postern(&["runs", "--json"])).ok() == "[]").then_some(())
    });
}

#[test]
fn a_container_comes_back_locked_when_docker_itself_restarts() {
    let world = world();
    world.origin();
    world.usual_policy("");
    let _daemon = world.daemon();
    let mut engine = Engine::with_postern(&world, Kind::Docker);
    let id = engine.start_idle("--name agent --restart always");
    let Engine::Docker(docker) = &mut engine else {
        unreachable!()
    };
    docker.restart();
    assert_eq!(engine.exec("agent", FETCH).ok(), "200");
    let starts = json!({"event": "container", "action": "start"});
    assert_eq!(world.log_of(&id).count(starts), 2);
}
