//! The wrapper over the real runsc.

use postern_testkit::{IMAGE, World, finish};
use serde_json::json;

use super::{
    engine::{Engine, Kind, assert_ends, install_policy},
    under_each_engine,
};
use crate::world;

const FETCH: &str = "curl -sS https://api.test/private";

/// The engine, with the runtime `postern` over runsc with `flag`.
fn over_runsc<'a>(world: &'a World, kind: Kind, flag: &str) -> Engine<'a> {
    // The engine's `/usr` is an overlay, through which runsc would be another file than the node's.
    world.sh("touch /run/runsc-program; mount --bind /usr/bin/runsc /run/runsc-program");
    let script = world.write("runsc.bash", include_str!("runsc.bash"));
    world.sh("chmod +x ../runsc.bash");
    let engine = Engine::start(world, kind);
    install_policy(world, "default");
    let flags = ["--runtime", script.to_str().unwrap(), "--", flag];
    engine.register(world, "postern", &flags);
    engine
}

under_each_engine!(a_sandbox_on_the_nodes_stack_is_one_run_across_restarts);
fn a_sandbox_on_the_nodes_stack_is_one_run_across_restarts(kind: Kind) {
    is_one_run_across_restarts(kind, "--network=host");
}

under_each_engine!(a_sandbox_with_its_own_stack_is_one_run_across_restarts);
fn a_sandbox_with_its_own_stack_is_one_run_across_restarts(kind: Kind) {
    is_one_run_across_restarts(kind, "--network=sandbox");
}

fn is_one_run_across_restarts(kind: Kind, network_flag: &str) {
    let world = world();
    world.origin();
    world.usual_policy("");
    let _daemon = world.daemon();
    let engine = over_runsc(&world, kind, network_flag);

    // gVisor reports a kernel of its own.
    let script = format!("echo leak > /dev/udp/192.0.2.1/9; uname -r; {FETCH}");
    let line = format!("create --name agent --runtime postern {IMAGE} bash -c");
    let id = finish(engine.command(&line).arg(script)).ok()[..12].to_owned();
    for _ in 0..2 {
        assert_eq!(engine.ok("start --attach agent"), "4.4.0\nwelcome");
    }
    engine.ok("rm agent");
    assert_ends(&world, &id, "removed");
    let drops = json!({"code": "datagram_blocked", "address": "192.0.2.1"});
    assert_eq!(world.log_of(&id).count(drops), 2);

    engine.start_idle("--name idle");
    assert_eq!(engine.exec("idle", FETCH).ok(), "welcome");
}

#[test]
fn a_sandbox_does_not_start_with_an_interface_that_came_after_its_lock() {
    let world = world();
    world.policy("");
    let daemon = world.daemon();
    let engine = over_runsc(&world, Kind::Podman, "--network=sandbox");
    engine.ok("network create first");
    engine.ok("network create second");
    for name in ["added", "replaced"] {
        engine.ok(&format!(
            "create --name {name} --runtime postern --network first {IMAGE} true"
        ));
        engine.ok(&format!("init {name}"));
    }
    // The daemon would lock a replacement within a second.
    drop(daemon);
    engine.ok("network disconnect first replaced");
    for (name, cause) in [
        ("added", "the sandbox has 2"),
        ("replaced", "has been replaced"),
    ] {
        engine.ok(&format!("network connect second {name}"));
        let refused = finish(&mut engine.command(&format!("start {name}")));
        assert_ne!(refused.complains(cause).status, 0);
    }
}
