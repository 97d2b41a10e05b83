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

/// A look-up of an allowed name under a search domain is routine, and does not count as a refusal.
#[test]
fn a_container_cannot_give_itself_a_search_domain_for_its_next_start() {
    let world = world();
    world.usual_policy("");
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Docker);
    let file = world.write("resolv.conf", "nameserver 192.0.2.53\n");
    let id = engine.start_idle(&format!(
        "--name agent -v {}:/etc/resolv.conf",
        file.display()
    ));
    engine
        .exec("agent", "echo search own.test >> /etc/resolv.conf")
        .ok();
    engine.ok("restart agent");
    engine.exec("agent", "grep own.test /etc/resolv.conf").ok();
    engine
        .exec("agent", "getent ahostsv4 api.test.own.test. || true")
        .ok();
    world
        .log_of(&id)
        .find(json!({"host": "api.test.own.test", "decision": "refused"}));
}

#[test]
fn a_run_is_found_by_its_containers_name_or_whole_id() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Docker);
    let removed = engine.start_idle("--name agent");
    engine.ok("rm --force agent");
    assert_ends(&world, &removed, "removed");
    let id = engine.start_idle("--name agent");
    let whole_id = engine.ok("inspect -f {{.Id}} agent");
    for given in ["agent", &whole_id] {
        assert_eq!(inspect_run(&world, given)["id"], id);
        let shown = finish(&mut world.postern(&["audit", "show", given, "--json"])).ok();
        assert!(shown.contains(&whole_id), "{shown}");
    }

    // A container keeps the name with which it first started.
    engine.ok("rename agent earlier");
    engine.start_idle("--name agent");
    let revoke = |given| finish(&mut world.postern(&["revoke", given]));
    revoke("agent").exits(1).complains("several containers");
    revoke("nobody")
        .exits(1)
        .complains("there is no run `nobody`");
    revoke(&whole_id).ok();
    assert_ends(&world, &id, "revoked");
}

#[test]
fn a_container_cannot_pose_as_dockers_record_of_it() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Docker);
    engine.start_idle("--name agent");
    let folder = format!("/containers/{}", engine.ok("inspect -f {{.Id}} agent"));
    let pose = format!("mkdir -p {folder}; echo broken > {folder}/config.v2.json");
    engine.exec("agent", &pose).ok();
    assert_eq!(engine.ok("restart agent"), "agent");
}

/// The kernel describes 64 drops a second, and only counts the rest.
#[test]
fn a_flood_of_drops_is_counted_exactly_in_each_start() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Podman);
    let flood = "for _ in {1..300}; do : 2>&- > /dev/udp/192.0.2.1/9; done; true";
    engine.run("--name agent", flood).ok();
    engine.ok("start --attach agent");
    let id = &engine.ok("inspect -f {{.Id}} agent")[..12];
    engine.ok("rm agent");
    assert_ends(&world, id, "removed");
    assert_eq!(
        world.log_of(id).count(json!({"code": "datagram_blocked"})),
        600
    );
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
