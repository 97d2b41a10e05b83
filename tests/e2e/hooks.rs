//! What each of the lock's hooks does besides dropping. `ways_out` has the ways that they shut.

use std::net::Ipv4Addr;

use postern_common::{GATE_ADDRESS, GATE_PORT, OUTSIDE_RUN_MARK};
use postern_testkit::{Neighbour, eventually, finish};
use serde_json::json;

use crate::world;

#[test]
fn a_dns_answer_comes_from_the_address_that_was_asked() {
    let world = world();
    world.policy("");
    let program = r#"
import socket
for server in '192.0.2.53', '127.0.0.53', '2001:db8::53', '::1', '::ffff:192.0.2.53':
    for connects in False, True:
        asker = socket.socket(socket.AF_INET6 if ':' in server else socket.AF_INET, socket.SOCK_DGRAM)
        asker.settimeout(10)
        query = b'\0\1\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1'
        if connects: asker.connect((server, 53)); asker.send(query)
        else: asker.sendto(query, (server, 53))
        print(asker.recvfrom(512)[1][:2] == (server, 53))"#;
    assert_eq!(world.python(program).ok(), ["True"; 10].join("\n"));
}

#[test]
fn a_local_datagram_keeps_its_sender_on_a_socket_that_asked_dns() {
    let world = world();
    world.policy("");
    let program = "
import socket
asker, local = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
asker.sendto(b'', ('192.0.2.53', 53))
local.bind(('127.0.0.1', 8000))
local.sendto(b'local', ('127.0.0.1', asker.getsockname()[1]))
print(next(sender for data, sender in (asker.recvfrom(512) for _ in range(2)) if data == b'local'))";
    assert_eq!(world.python(program).ok(), "('127.0.0.1', 8000)");
}

#[test]
fn multipath_tcp_and_dockers_resolver_are_shut() {
    let world = world();
    world.policy("");
    let program = "
import socket
try: print(socket.socket(proto=socket.IPPROTO_MPTCP))
except OSError: print('shut')
try: print(socket.socket(type=socket.SOCK_DGRAM).sendto(b'leak', ('127.0.0.11', 40000)))
except PermissionError: print('shut')";
    assert_eq!(world.python(program).exits(0).stdout, "shut\nshut\n");
    assert_eq!(
        world.log().count(json!({"code": "socket_blocked"})),
        0,
        "Go tries it for every listener"
    );
}

#[test]
fn the_loopback_of_another_namespace_is_not_the_runs_own() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let mut container = world.container();
    let stray = format!(
        "echo $$ > {}/cgroup.procs; echo > /dev/tcp/127.0.0.1/9477",
        container.cgroup.0.display()
    );
    finish(world.command("bash").args(["-c", &stray])).ok();
    world.attach(&mut container, "c");
    // A pod's gate retries until it is answered, so its calls are not worth a record.
    let gate = format!("{}/{GATE_PORT}", Ipv4Addr::from_bits(GATE_ADDRESS));
    for script in [stray.replace("127.0.0.1/9477", &gate), stray] {
        finish(world.command("bash").args(["-c", &script]))
            .exits(1)
            .complains("not permitted");
    }
    let closed_to = |port: u16| {
        let record = json!({"code": "door_closed", "port": port});
        world.log_of("c").count(record)
    };
    eventually("it is on record", || (closed_to(9477) > 0).then_some(()));
    assert_eq!(closed_to(GATE_PORT), 0);
}

#[test]
fn the_run_cannot_hear_what_postern_sends_on_its_loopback() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    world.write(
        "work/listen.py",
        "
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(('127.0.0.1', 7000))
print('ready')
print(server.recv(100).decode())",
    );
    container.write("python3 -u listen.py\n");
    assert_eq!(container.line(), "ready");

    let send = format!(
        "
import socket
for mark, text in ({OUTSIDE_RUN_MARK}, b'marked'), (0, b'plain'):
    sender = socket.socket(type=socket.SOCK_DGRAM)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
    sender.sendto(text, ('127.0.0.1', 7000))"
    );
    let namespace = format!("--net=/proc/{}/ns/net", container.pid());
    let arguments = [&namespace, "python3", "-c", &send];
    finish(world.command("nsenter").args(arguments)).ok();
    assert_eq!(container.line(), "plain");
}

#[test]
fn an_open_port_takes_tcp_from_its_range_and_starts_no_connection() {
    let world = world();
    world.configure("inboundRanges: {near: [10.9.0.0/24]}");
    world.policy("inbound: [{port: 8000, from: [near]}, {port: 8002, from: [near]}]");
    let _daemon = world.daemon();
    let mut container = world.container();
    let _neighbour = Neighbour::of(container.pid(), &world);
    // Nobody answers at this address, so a connection begun before the lock keeps sending its first
    // segment.
    world.sh(&format!(
        "nsenter -t {} -n ip neighbour add 10.9.0.3 lladdr 2:0:0:0:0:1 dev inside",
        container.pid()
    ));
    let servers = "import socket, time
kept = [socket.create_server(('::', port), family=socket.AF_INET6, dualstack_ipv6=True) for port in (8000, 8001)]
kept += [socket.socket(type=socket.SOCK_DGRAM), socket.socket()]
kept[2].bind(('', 8000)); kept[3].bind(('', 8002)); kept[3].setblocking(False); kept[3].connect_ex(('10.9.0.3', 1))
time.sleep(100)";
    container.ask(&format!(
        "python3 -c \"{servers}\" & until ss -tn | grep -q SYN-SENT; do sleep .02; done"
    ));
    let connects = |to: &str| {
        finish(
            world
                .command("timeout")
                .args(["1", "bash", "-c", &format!(": > /dev/tcp/{to}")]),
        )
        .status
            == 0
    };
    let places = ["10.9.0.2/8000", "10.9.0.2/8001", "fd09::2/8000"];
    eventually("they are open without the lock", || {
        places.iter().all(|it| connects(it)).then_some(())
    });

    world.attach(&mut container, "c");
    eventually("the open port answers", || {
        connects(places[0]).then_some(())
    });
    assert!(!connects(places[1]) && !connects(places[2]));
    world.sh("bash -c 'echo in > /dev/udp/10.9.0.2/8000'");
    for record in [
        json!({"code": "ingress_blocked", "protocol": "udp"}),
        json!({"code": "egress_blocked", "address": "10.9.0.3"}),
    ] {
        eventually(&record.to_string(), || {
            (world.log_of("c").count(record.clone()) > 0).then_some(())
        });
    }
}
