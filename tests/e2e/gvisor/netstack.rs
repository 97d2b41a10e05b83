//! The lock on the veth of a sandbox that has gVisor's own network stack.
//!
//! That stack does not start on every kernel, so `tests/cluster` runs it. Here a real sandbox is
//! created and enrolled, and the traffic comes from processes in its network namespace that are
//! outside its cgroup. As for gVisor's stack, only the veth's filters stand in their way.

use nix::sys::signal::Signal;
use postern_common::GATE_PORT;
use postern_testkit::{
    Neighbour, Running, Sandbox, SandboxOptions, World, eventually, finish, records_behind_a_veth,
};
use serde_json::{Value, json};

use crate::{ways_out::WAYS, world};

const FETCH: &str = "curl -s https://api.test/private";

fn sandbox_on_bridge(world: &World) -> (Sandbox, Neighbour<'_>) {
    let sandbox = world.gvisor("box", SandboxOptions::default());
    (sandbox, Neighbour::across_bridge(world))
}

fn start_in(world: &World, namespace: &str, command: &[&str]) -> Running {
    let enter = ["netns", "exec", namespace];
    Running::start(world.command("ip").args(enter).args(command))
}

/// A shell with the run's variables, and a DNS server that only the lock can answer for.
fn enrolled_shell(world: &World, sandbox: &Sandbox) -> Running {
    world.try_attach(sandbox.sandbox_pid, "box").ok();
    let mut shell = start_in(world, "box", &["bash"]);
    shell.ask("mount --bind ../bundles/box/rootfs/etc/resolv.conf /etc/resolv.conf");
    shell.ask("set -a; . ../trust/box/env; set +a");
    shell
}

fn frame_writer(world: &World) -> Running {
    let program = include_str!("frames.py");
    start_in(world, "box", &["python3", "-uc", program, "inside"])
}

#[track_caller]
fn until_recorded(world: &World, record: Value) {
    eventually(&record.to_string(), || {
        (world.log_of("box").count(record.clone()) > 0).then_some(())
    });
}

fn gateway_veth(world: &World) -> Option<String> {
    let names = world.sh("ip -brief link | grep -o '^postern[0-9]*' || true");
    (!names.is_empty()).then_some(names)
}

#[test]
fn each_way_reaches_the_neighbour_without_the_lock_and_none_with_it() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let (sandbox, mut neighbour) = sandbox_on_bridge(&world);
    let program = include_str!("../ways_out.py");
    let mut ways = start_in(&world, "box", &["python3", "-uc", program]);
    assert_eq!(ways.line(), "ready");
    let earlier = ["earlier tcp", "earlier tcp6", "earlier udp", "earlier icmp"];
    let names = || WAYS.iter().map(|(way, _)| *way).chain(earlier);

    neighbour.watch(&mut ways, "open early");
    neighbour.watch(&mut ways, "listen");
    for way in names() {
        let seen = neighbour.watch(&mut ways, way);
        assert_eq!(seen, ("done".into(), true), "{way}, unlocked");
    }
    assert_eq!(neighbour.reaches(&mut ways), "done");

    world.try_attach(sandbox.sandbox_pid, "box").ok();
    // The lock has to answer ARP and neighbour solicitations by itself.
    world.sh("ip -n box neighbour flush all");
    neighbour.packets();
    for way in names() {
        let seen = neighbour.watch(&mut ways, way);
        assert_eq!(seen, ("done".into(), false), "{way}");
    }
    assert_eq!(neighbour.reaches(&mut ways), "nothing");

    let inbound = json!({"code": "ingress_blocked", "address": "10.9.0.3", "target": "7000"});
    for record in records_behind_a_veth(inbound) {
        until_recorded(&world, record);
    }
}

#[test]
fn no_frame_that_the_sandbox_makes_up_gets_past_the_lock() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let (sandbox, mut neighbour) = sandbox_on_bridge(&world);
    let mut frames = frame_writer(&world);
    let mut try_all = |is_unlocked: bool| {
        for frame in [
            "other protocol",
            "vlan",
            "options",
            "fragment",
            "extension header",
            "gre",
            "marked",
            "reply",
        ] {
            let seen = neighbour.watch(&mut frames, frame);
            assert_eq!(seen, ("done".into(), is_unlocked), "{frame}");
        }
        world.sh("ip -n neighbour neighbour flush to 10.9.0.77");
        neighbour.watch(&mut frames, "arp");
        let learnt = world.sh("ip -n neighbour neighbour show to 10.9.0.77");
        assert_eq!(!learnt.is_empty(), is_unlocked, "arp: {learnt}");
    };
    try_all(true);
    world.try_attach(sandbox.sandbox_pid, "box").ok();
    try_all(false);
}

#[test]
fn group_reports_and_frames_for_other_hosts_leave_no_record() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let (sandbox, mut neighbour) = sandbox_on_bridge(&world);
    let mut frames = frame_writer(&world);
    world.try_attach(sandbox.sandbox_pid, "box").ok();

    // In each direction, what is recorded comes after what is not.
    for frame in ["igmp", "gre"] {
        assert!(!neighbour.watch(&mut frames, frame).1, "{frame}");
    }
    let mut near = start_in(&world, "neighbour", &["bash"]);
    near.ask("ip neighbour add 10.9.0.88 lladdr 02:00:00:00:00:88 dev $(ip -o route get 10.9.0.2 | cut -d' ' -f3)");
    near.ask("echo other > /dev/udp/10.9.0.88/7000; echo own > /dev/udp/10.9.0.2/7001");
    until_recorded(&world, json!({"code": "ingress_blocked", "target": "7001"}));
    until_recorded(
        &world,
        json!({"code": "egress_blocked", "protocol": "ip-47"}),
    );
    assert_eq!(world.log_of("box").count(json!({"decision": "refused"})), 2);
}

#[test]
fn a_run_is_served_closed_while_the_daemon_is_dead_and_cut_off_when_revoked() {
    let world = world();
    let origin = world.origin();
    world.usual_policy("");
    let daemon = world.daemon();
    let (sandbox, mut neighbour) = sandbox_on_bridge(&world);
    let mut shell = enrolled_shell(&world, &sandbox);
    assert_eq!(shell.ask(FETCH), "welcome");
    assert_eq!(shell.ask(&format!("{FETCH} -x $POSTERN_PROXY")), "welcome");
    let status = "curl -s -o /dev/null -w %{http_code} http://postern.internal/refusals";
    assert_eq!(shell.ask(status), "200");
    shell.ask("echo nameserver fd09::53 > /etc/resolv.conf");
    assert_eq!(shell.ask(FETCH), "welcome", "with DNS over IPv6");

    let closed = json!({"code": "door_closed"});
    assert_eq!(world.log_of("box").count(closed.clone()), 0);
    drop(daemon);
    eventually("the gateway is gone", || {
        gateway_veth(&world).is_none().then_some(())
    });
    let connect = |port: u16| format!("timeout 1 bash -c ': </dev/tcp/10.9.0.1/{port}'; echo $?");
    assert_eq!(shell.ask(&connect(7000)), "124");
    let _daemon = world.daemon();
    until_recorded(&world, closed);
    assert_eq!(shell.ask(FETCH), "welcome");

    shell.ask("exec 5</dev/tcp/api.test/443");
    origin.take();
    finish(&mut world.postern(&["revoke", "box"])).ok();
    let has_ended = "timeout 60 cat <&5 2>/dev/null; [ $? != 124 ] && echo ended";
    assert_eq!(shell.ask(has_ended), "ended");
    assert_eq!(shell.ask(&connect(443)), "124");
    assert_eq!(neighbour.packets(), 0);
    assert!(origin.take().is_empty());

    drop(sandbox);
    eventually("the veth is unlocked", || {
        let filters = world.sh("tc filter show dev box-veth ingress");
        filters.is_empty().then_some(())
    });
}

#[test]
fn a_run_that_is_drained_keeps_its_connections_and_opens_no_more() {
    let world = world();
    let origin = world.origin();
    world.usual_policy("");
    let daemon = world.daemon();
    let (sandbox, _neighbour) = sandbox_on_bridge(&world);
    let mut shell = enrolled_shell(&world, &sandbox);
    shell.ask("exec 5> >(curl -s -T - https://api.test/upload > length); echo early >&5");
    eventually("the upload has begun", || origin.take().pop());

    daemon.process.signal(Signal::SIGTERM);
    let connect = |to: &str| format!("timeout 0.2 bash -c ': </dev/tcp/{to}' 2>/dev/null; echo $?");
    let closed_to = |port: u16| json!({"code": "door_closed", "port": port});
    eventually("the run is closed", || {
        (shell.ask(&connect("10.9.0.1/7000")) == "124").then_some(())
    });
    // A pod's gate retries until it is answered, so its calls are not worth a record.
    shell.ask(&connect(&format!("198.18.0.1/{GATE_PORT}")));
    shell.ask(&connect("10.9.0.1/7001"));
    until_recorded(&world, closed_to(7001));
    assert_eq!(world.log_of("box").count(closed_to(GATE_PORT)), 0);

    shell.ask("echo late >&5; exec 5>&-");
    eventually("the upload is whole", || {
        (world.read("work/length") == "11\n").then_some(())
    });
}

#[test]
fn a_filter_or_a_gateway_that_is_removed_is_put_back() {
    let world = world();
    let _origin = world.origin();
    world.usual_policy("");
    let _daemon = world.daemon();
    let (sandbox, mut neighbour) = sandbox_on_bridge(&world);
    let mut shell = enrolled_shell(&world, &sandbox);
    let mut frames = frame_writer(&world);
    let gateway = gateway_veth(&world).unwrap();

    // The last one is a filter that passes every frame, and runs before the lock's.
    let damages = [
        "tc qdisc delete dev box-veth clsact".to_owned(),
        format!("tc filter delete dev {gateway} egress"),
        "tc filter add dev box-veth ingress pref 1 bpf bytecode '1,6 0 0 4294967295' classid 1:1"
            .to_owned(),
    ];
    for (earlier, damage) in damages.iter().enumerate() {
        world.sh(damage);
        eventually(damage, || {
            let repair = json!({"event": "lock", "detail": "was put back"});
            (world.log_of("box").count(repair) > earlier as u64).then_some(())
        });
        neighbour.packets();
        assert!(!neighbour.watch(&mut frames, "gre").1, "{damage}");
    }

    world.sh(&format!("ip link delete {gateway}"));
    eventually("it is served again", || {
        (shell.ask(&format!("{FETCH} -m 2")) == "welcome").then_some(())
    });
}

#[test]
fn only_the_sandbox_reaches_its_gateway() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let (sandbox, _neighbour) = sandbox_on_bridge(&world);
    world.try_attach(sandbox.sandbox_pid, "box").ok();
    let gateway = gateway_veth(&world).unwrap();
    let send_query = |mut writer: Running| {
        writer.write("query\n");
        writer.line()
    };

    let arguments = ["-uc", include_str!("frames.py"), &gateway];
    let on_the_node = Running::start(world.command("python3").args(arguments));
    assert_eq!(send_query(on_the_node), "refused");
    assert_eq!(send_query(frame_writer(&world)), "done");
    let query = json!({"event": "dns", "host": "forged.test"});
    until_recorded(&world, query.clone());
    assert_eq!(world.log_of("box").count(query), 1);
}

#[test]
fn an_open_port_answers_its_range_and_carries_nothing_else() {
    let world = world();
    world.configure("inboundRanges: {near: [10.9.0.1/32, 'fd09::1/128']}");
    world.policy("inbound: [{port: 8080, from: [near]}]");
    let _daemon = world.daemon();
    let (sandbox, mut neighbour) = sandbox_on_bridge(&world);
    let mut frames = frame_writer(&world);
    let serve = "
import socket
servers = [socket.create_server(('::', port), family=socket.AF_INET6, dualstack_ipv6=True) for port in (8080, 8081)]
print('ready')
kept = []
while True:
    kept.append(servers[0].accept()[0])
    kept[-1].sendall(b'hello\\n')";
    let mut server = start_in(&world, "box", &["python3", "-uc", serve]);
    assert_eq!(server.line(), "ready");
    world.try_attach(sandbox.sandbox_pid, "box").ok();
    assert!(
        !neighbour.watch(&mut frames, "reply").1,
        "nobody has called"
    );

    let mut near = start_in(&world, "neighbour", &["bash"]);
    // `frames.py` sends its replies to this port.
    let fetch = "curl -s --http0.9 --local-port 7001 -m 1 10.9.0.2:8080";
    assert_eq!(near.ask(fetch), "hello");
    assert_eq!(
        near.ask("exec 6</dev/tcp/fd09::2/8080; head -1 <&6"),
        "hello"
    );
    let connect = |port: u16| format!("timeout 1 bash -c ': </dev/tcp/10.9.0.2/{port}' || echo $?");
    assert_eq!(near.ask(&connect(8081)), "124");
    assert_eq!(
        world.sh(&connect(8080)),
        "124",
        "the node is not in the range"
    );
    near.ask("echo in > /dev/udp/10.9.0.2/8080");
    for record in [
        json!({"event": "inbound", "address": "10.9.0.1"}),
        json!({"code": "ingress_blocked", "protocol": "tcp", "target": "8081"}),
        json!({"code": "ingress_blocked", "protocol": "udp", "target": "8080"}),
    ] {
        until_recorded(&world, record);
    }

    neighbour.packets();
    for frame in [
        "reply from another port",
        "reply from another address",
        "reply to another port",
        "syn from the open port",
    ] {
        assert!(!neighbour.watch(&mut frames, frame).1, "{frame}");
    }
    assert!(neighbour.watch(&mut frames, "reply").1);
    finish(&mut world.postern(&["revoke", "box"])).ok();
    assert!(!neighbour.watch(&mut frames, "reply").1, "after revocation");
}

#[test]
fn a_network_that_the_lock_cannot_hold_is_refused_by_name() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let sandbox = world.gvisor("box", SandboxOptions::default());
    for (change, cause) in [
        ("true", "the sandbox has 0"),
        (
            "ip -n box tuntap add tap0 mode tap; ip -n box link set tap0 up",
            "`tap0` is not a veth",
        ),
        (
            "ip link add near type veth peer name eth0 netns box",
            "the sandbox has 2",
        ),
        (
            "ip -n box link delete tap0; tc qdisc add dev near ingress",
            "cannot lock the sandbox's veth",
        ),
        // The node gets another veth with the same two indexes, which leads elsewhere.
        (
            "ip link delete near; ip netns add other
             ip -n other link add far index 70 type veth peer name eth0 index 71 netns box
             ip netns add third
             ip link add near index 70 type veth peer name eth0 index 71 netns third",
            "`eth0` is not a veth that ends in Postern's",
        ),
    ] {
        world.sh(change);
        let attached = world.try_attach(sandbox.sandbox_pid, "box");
        attached.exits(1).complains(cause);
    }
}

/// A release that had no veth filters pinned none of their maps.
#[test]
fn a_daemon_takes_over_pins_that_lack_the_veth_maps() {
    let world = world();
    let _origin = world.origin();
    world.usual_policy("");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    drop(daemon);
    world.sh(
        "cd /sys/fs/bpf/postern/daemon-*/maps-v1; rm VETHS LIVE_VETHS REDIRECTS ADDRESSES CALLERS",
    );

    let _daemon = world.daemon();
    assert_eq!(container.ask(FETCH), "welcome");
    let (sandbox, _neighbour) = sandbox_on_bridge(&world);
    assert_eq!(enrolled_shell(&world, &sandbox).ask(FETCH), "welcome");
}
