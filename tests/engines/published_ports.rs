//! `inbound` with `peers`: a container's ports, from the node, a neighbour and another machine.

use std::process::Command;

use postern_testkit::{IMAGE, Running, World, eventually, finish};

use crate::{
    server::Server,
    world,
    wrapper::{
        engine::{Engine, Kind},
        under_each_engine,
    },
};

const POLICY: &str = "
inbound:
  - {port: 3000, peers: [node]}
  - {port: 3001, peers: [neighbours]}
  - {port: 3002, peers: [anyone]}
";
const PORTS: [u16; 4] = [3000, 3001, 3002, 3003];
/// The node's address on the link to another machine.
const NODE: &str = "192.0.2.1";

/// Makes the command `curl` at some place.
type Curl<'a> = &'a dyn Fn() -> Command;

/// Adds the network namespace `remote`, which has a link to the world and no other.
fn add_other_machine(world: &World) {
    world.sh(&format!(
        "ip netns add remote
         ip link add lan type veth peer name lan netns remote
         ip address add {NODE}/24 dev lan; ip link set lan up
         ip -n remote address add 192.0.2.2/24 dev lan; ip -n remote link set lan up"
    ));
}

/// The lock drops what it refuses, so only a closed port makes a client wait.
fn start_fetch(mut curl: Command, url: &str, is_open: bool) -> Running {
    let seconds = if is_open { "60" } else { "2" };
    Running::start(curl.args(["-sS", "--max-time", seconds, url]))
}

under_each_engine!(a_port_opens_to_exactly_the_peers_that_the_policy_names);
fn a_port_opens_to_exactly_the_peers_that_the_policy_names(kind: Kind) {
    let world = world();
    world.policy(POLICY);
    add_other_machine(&world);
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, kind);
    engine.ok("network create app");
    engine.ok(&format!(
        "run -d --name sibling --network app {IMAGE} sleep 600"
    ));
    let flags = "--runtime postern --network app -p 3000-3003:3000-3003";
    let agent = Server::start(&engine, "agent", flags, "3000 3001 3002 3003");

    let on_node = || world.command("curl");
    let on_sibling = || engine.command("exec sibling curl");
    let on_other_machine = || {
        let mut command = world.command("ip");
        command.args(["netns", "exec", "remote", "curl"]);
        command
    };
    // Docker serves loopback with docker-proxy, and the node's other addresses with DNAT.
    let ways: [(&str, Curl, &str, &[u16]); 4] = [
        ("loopback", &on_node, "127.0.0.1", &[3000, 3002]),
        ("node", &on_node, NODE, &[3000, 3002]),
        ("sibling", &on_sibling, "agent", &[3001, 3002]),
        ("remote", &on_other_machine, NODE, &[3002]),
    ];
    let mut fetches = Vec::new();
    for (way, curl, host, open_ports) in ways {
        for port in PORTS {
            let path = format!("/{way}/{port}");
            let is_open = open_ports.contains(&port);
            let fetch = start_fetch(curl(), &format!("{host}:{port}{path}"), is_open);
            fetches.push((path, is_open, fetch));
        }
    }
    let mut expected = Vec::new();
    for (path, is_open, fetch) in fetches {
        let fetched = fetch.finish();
        assert_eq!(fetched.stdout == "agent ", is_open, "{path}: {fetched}");
        expected.extend(is_open.then_some(path));
    }
    agent.assert_received(&expected.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn a_machine_on_a_macvlan_network_is_no_neighbour() {
    let world = world();
    world.policy(POLICY);
    add_other_machine(&world);
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Docker);
    engine.ok("network create -d macvlan -o parent=lan --subnet 192.0.2.0/24 lan");
    let flags = "--runtime postern --network lan --ip 192.0.2.50";
    let agent = Server::start(&engine, "agent", flags, "3001 3002");
    for (port, is_open) in [(3002, true), (3001, false)] {
        let mut curl = world.command("ip");
        curl.args(["netns", "exec", "remote", "curl"]);
        let fetched = start_fetch(curl, &format!("192.0.2.50:{port}/{port}"), is_open).finish();
        assert_eq!(fetched.status == 0, is_open, "{fetched}");
    }
    agent.assert_received(&["/3002"]);
}

#[test]
fn an_open_port_follows_restarts_networks_and_the_policy() {
    let world = world();
    world.policy(POLICY);
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Docker);
    let flags = "--runtime postern --stop-signal KILL -p 127.0.0.1:3000:3000";
    Server::start(&engine, "agent", flags, "3000 3001");
    let answers = |curl: Command, url: &str| start_fetch(curl, url, false).finish().status == 0;
    let answers_node = || answers(world.command("curl"), "127.0.0.1:3000");

    engine.ok("restart agent");
    eventually("the node gets in", || answers_node().then_some(()));

    engine.ok("network create later");
    engine.ok("network connect later agent");
    engine.ok(&format!(
        "run -d --name sibling --network later {IMAGE} sleep 600"
    ));
    eventually("a new neighbour gets in", || {
        answers(engine.command("exec sibling curl"), "agent:3001").then_some(())
    });

    let id = engine.ok("ps --quiet --filter name=agent");
    let closed = world.policy("");
    finish(world.postern(&["runs", &id, "--set-policy"]).arg(closed)).ok();
    assert!(!answers_node());
    eventually("the summary says which port to open", || {
        let summary = finish(&mut world.postern(&["audit", "summary", "agent"])).ok();
        summary
            .contains("open the port 3000 in `inbound`")
            .then_some(())
    });
}
