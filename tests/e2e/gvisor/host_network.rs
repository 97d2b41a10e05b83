//! `runsc --network=host`, whose sockets are the node kernel's.

use std::fs;

use postern_testkit::{Neighbour, Running, Sandbox, SandboxOptions, World, eventually};
use serde_json::json;

use crate::{ways_out::WAYS, world};

const NOT_OFFERED: &str = "EAFNOSUPPORT";

fn on_host_network() -> SandboxOptions<'static> {
    SandboxOptions {
        flags: "--network=host",
        ..SandboxOptions::default()
    }
}

/// What a way gives under gVisor, with or without the lock, where that differs from Linux.
fn under_gvisor<'a>(way: &str, under_linux: &'a str) -> &'a str {
    match way {
        "icmp" | "icmp6" => NOT_OFFERED,
        "fast open" => "EINPROGRESS",
        _ => under_linux,
    }
}

fn trying_ways(world: &World) -> (Sandbox, Neighbour<'_>) {
    let options = SandboxOptions {
        command: &["python3", "-uc", include_str!("../ways_out.py")],
        ..on_host_network()
    };
    let sandbox = world.gvisor("box", options);
    let neighbour = Neighbour::of(sandbox.sandbox_pid, world);
    (sandbox, neighbour)
}

#[test]
fn without_the_lock_each_way_reaches_the_neighbour() {
    let world = world();
    let (mut sandbox, mut neighbour) = trying_ways(&world);
    sandbox.start();
    assert_eq!(sandbox.line(), "ready");
    for (way, _) in WAYS {
        let result = under_gvisor(way, "done");
        let expected = (result.into(), result != NOT_OFFERED);
        assert_eq!(neighbour.watch(&mut sandbox, way), expected, "{way}");
    }
}

#[test]
fn with_the_lock_no_way_reaches_the_neighbour() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let (mut sandbox, mut neighbour) = trying_ways(&world);
    world.try_attach(sandbox.sandbox_pid, "box").ok();
    sandbox.start();
    assert_eq!(sandbox.line(), "ready");
    for (way, result) in WAYS {
        let result = under_gvisor(way, result);
        let seen = neighbour.watch(&mut sandbox, way);
        assert_eq!(seen, (result.into(), false), "{way}");
    }
    neighbour.watch(&mut sandbox, "listen");
    assert_eq!(neighbour.reaches(&mut sandbox), "nothing");

    for record in [
        json!({"code": "host_not_allowed", "host": "10.9.0.1", "port": 7000}),
        json!({"code": "host_not_allowed", "host": "[fd09::1]", "port": 7000}),
        json!({"event": "dns", "decision": "refused", "host": "leak.test"}),
        json!({"code": "datagram_blocked", "address": "fd09::1", "port": 7000}),
        json!({"code": "ingress_blocked", "address": "10.9.0.1"}),
    ] {
        eventually(&record.to_string(), || {
            (world.log_of("box").count(record.clone()) > 0).then_some(())
        });
    }
}

#[test]
fn an_allowed_request_gets_its_key_also_after_the_daemon_restarts() {
    let world = world();
    let _origin = world.origin();
    world.usual_policy("");
    let daemon = world.daemon();
    let mut sandbox = world.gvisor("box", on_host_network());
    world.try_attach(sandbox.sandbox_pid, "box").ok();
    sandbox.start();
    let fetch = format!(
        "curl -s --cacert {} https://api.test/private",
        world.path("trust/box/ca.pem").display()
    );
    assert_eq!(sandbox.ask(&fetch), "welcome");
    drop(daemon);
    let _daemon = world.daemon();
    assert_eq!(sandbox.ask(&fetch), "welcome");
}

#[test]
fn a_sandbox_that_the_lock_cannot_hold_is_refused_by_name() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    world.sh("cp /usr/bin/runsc runsc");
    let copy = world.path("work/runsc");
    let cases = [
        (
            SandboxOptions {
                flags: "--network=host --net-raw",
                ..on_host_network()
            },
            "--net-raw",
        ),
        (
            SandboxOptions {
                capabilities: &["CAP_NET_RAW"],
                ..on_host_network()
            },
            "CAP_NET_RAW",
        ),
        (
            SandboxOptions {
                flags: "--network=none",
                ..on_host_network()
            },
            "--network=none",
        ),
        (
            SandboxOptions {
                runsc: copy.to_str().unwrap(),
                ..on_host_network()
            },
            "a gVisor that root has not installed",
        ),
    ];
    for (index, (options, cause)) in cases.into_iter().enumerate() {
        let sandbox = world.gvisor(&format!("box{index}"), options);
        let attached = world.try_attach(sandbox.sandbox_pid, "box");
        attached.exits(1).complains(cause);
    }
}

#[test]
fn a_process_gains_nothing_by_taking_the_names_of_gvisors() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let sandbox = world.gvisor("box", on_host_network());

    // It has the gofer's name, a network namespace of its own and no capability.
    let script = format!(
        "echo $$ > {}/cgroup.procs; exec unshare --net setpriv {} bash -c 'exec -a runsc-gofer bash'",
        sandbox.cgroup.0.display(),
        postern_testkit::Container::UNPRIVILEGED
    );
    let mut false_gofer = Running::start(world.command("sh").args(["-c", &script]));
    false_gofer.ask(":");
    let attached = world.try_attach(sandbox.sandbox_pid, "box");
    attached.exits(1).complains("is not part of it");
    drop(false_gofer);

    let cgroup = world.cgroup();
    let privileges = "--reuid 65534 --bounding-set -all,+sys_ptrace";
    let mut false_sandbox = world.shell_in(&cgroup, privileges);
    false_sandbox.write("exec -a runsc-sandbox bash\n");
    false_sandbox.ask(":");
    let attached = world.try_attach(false_sandbox.pid(), "box");
    attached.exits(1).complains("root has not installed");

    let processes = fs::read_to_string(sandbox.cgroup.0.join("cgroup.procs")).unwrap();
    for pid in processes.lines().map(|line| line.parse().unwrap()) {
        if pid != sandbox.sandbox_pid {
            let attached = world.try_attach(pid, "box");
            attached.exits(1).complains("is not gVisor's sandbox");
        }
    }
    world.try_attach(sandbox.sandbox_pid, "box").ok();
}
