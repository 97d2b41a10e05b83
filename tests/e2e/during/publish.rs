//! `postern run --publish`.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use postern_testkit::{Running, World, eventually, finish};
use serde_json::json;

use super::users::{BOTH_WAYS, User, daemon_with_users};
use crate::world;

/// Answers each piece twice, so that the two directions differ in size.
const SERVER: &str = "
import socket, sys, threading
def serve(client):
    while piece := client.recv(4096):
        client.sendall(piece * 2)
    client.close()
host, port = sys.argv[1], int(sys.argv[2])
server = socket.create_server((host, port), family=socket.AF_INET6 if ':' in host else socket.AF_INET)
print('listening', flush=True)
while True:
    threading.Thread(target=serve, args=(server.accept()[0],)).start()
";

fn start_server(world: &World, shell: &mut Running, host: &str, port: u16) {
    world.write("work/server.py", SERVER);
    shell.write(&format!("python3 server.py {host} {port} </dev/null &\n"));
    assert_eq!(shell.line(), "listening");
}

#[expect(clippy::disallowed_methods, reason = "a test's own server")]
fn connect(address: &str) -> Option<TcpStream> {
    let stream = TcpStream::connect(address).ok()?;
    let patience = Duration::from_secs(60);
    stream.set_read_timeout(Some(patience)).unwrap();
    Some(stream)
}

/// Sends four bytes, and says whether the server's eight came back.
fn is_answered(stream: &mut TcpStream) -> bool {
    let mut answer = [0; 8];
    stream.write_all(b"ping").is_ok()
        && stream.read_exact(&mut answer).is_ok()
        && &answer == b"pingping"
}

fn answers(address: &str) -> bool {
    connect(address).is_some_and(|mut stream| is_answered(&mut stream))
}

#[test]
fn a_server_on_any_of_the_runs_addresses_is_shown_on_loopback_only_and_on_record() {
    let world = world();
    world.policy("");
    let _daemon = daemon_with_users(&world);
    // The machine's own server on the run's port must not be what answers.
    world.tcp_server(3003, |mut client| drop(client.write_all(b"machine!")));
    let flags = [
        "--publish",
        "3001",
        "--publish",
        "3002",
        "--publish",
        "4003:3003",
    ];
    for user in BOTH_WAYS {
        let mut shell = user.shell(&world, "one", &flags);
        assert!(!shell.ask("ls -l /proc/$$/fd").contains("socket:"));
        assert!(!answers("127.0.0.1:3001"));
        for (host, port) in [("127.0.0.1", 3001), ("::1", 3002), ("0.0.0.0", 3003)] {
            start_server(&world, &mut shell, host, port);
        }
        for port in [3001, 3002, 4003] {
            assert!(answers(&format!("127.0.0.1:{port}")), "{port}");
            assert!(answers(&format!("[::1]:{port}")), "{port}");
        }
        let bound = world.sh("ss -Hltn sport = :3001 | awk '{print $4}' | sort");
        assert_eq!(bound, "127.0.0.1:3001\n[::1]:3001");

        // A client that has finished writing still gets its answer.
        let mut stream = connect("127.0.0.1:3001").unwrap();
        stream.write_all(b"abc").unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "abcabc");

        let mut open = connect("127.0.0.1:3001").unwrap();
        assert!(is_answered(&mut open));
        let run = shell.finish().exits(0);
        assert!(!run.stderr.contains("failed") && !run.stderr.contains("refused"));
        assert!(!is_answered(&mut open));
        assert!(connect("127.0.0.1:3001").is_none());

        let log = user.log(&world, "one");
        log.find(json!({"event": "operator", "action": "publish", "target": "4003:3003"}));
        let allowed =
            json!({"event": "connection", "protocol": "published", "decision": "allowed"});
        assert_eq!(log.count(allowed), 9);
        assert_eq!(log.count(json!({"event": "outcome"})), 9);
        log.find(json!({"event": "outcome", "port": 3001, "receivedBytes": 3, "sentBytes": 6}));
        log.find(json!({"event": "outcome", "code": "connect_failed"}));
    }
}

#[test]
fn a_port_that_cannot_be_had_stops_the_run_before_its_command() {
    let world = world();
    world.policy("");
    let _daemon = daemon_with_users(&world);
    let _taken = TcpListener::bind("127.0.0.1:3001").unwrap();
    let _taken_over_ipv6 = TcpListener::bind("[::1]:3002").unwrap();
    for (index, (user, port, status, message)) in [
        (User::Root, "3001", 125, "the port 3001 is in use"),
        (User::Alice, "3001", 125, "the port 3001 is in use"),
        (User::Root, "3002:80", 125, "the port 3002 is in use"),
        (User::Alice, "1023:3000", 125, "below 1024"),
        (User::Root, "0", 2, "not a port"),
        (User::Root, "0.0.0.0:80:80", 2, "not a port"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut command = user.run(&world, &format!("r{index}"), &["--publish", port]);
        let run = finish(command.args(["echo", "started"]));
        assert_eq!(run.exits(status).complains(message).stdout, "");
    }
}

#[test]
fn connections_count_against_the_runs_limits() {
    let world = world();
    for (id, limits, code) in [
        ("a", "sentBytes: 12", "sent_budget_spent"),
        ("b", "receivedBytes: 6", "received_budget_spent"),
        ("c", "connections: 1", "too_many_connections"),
        ("d", "requestsPerSecond: 0.01", "rate_limited"),
    ] {
        world.policy(&format!("limits: {{{limits}}}"));
        let mut shell = User::Root.shell(&world, id, &["--publish", "3000"]);
        start_server(&world, &mut shell, "127.0.0.1", 3000);
        let mut first = connect("127.0.0.1:3000").unwrap();
        assert!(is_answered(&mut first), "{limits}");
        assert!(!answers("127.0.0.1:3000"), "{limits}");
        shell.finish().exits(0);
        let log = world.log_of(id);
        log.find(json!({"protocol": "published", "code": code}));
    }
}

#[test]
fn a_run_whose_budget_is_spent_takes_no_connection() {
    let world = world();
    for (id, limits, code) in [
        ("a", "sentBytes: 8", "sent_budget_spent"),
        ("b", "receivedBytes: 4", "received_budget_spent"),
    ] {
        world.policy(&format!("limits: {{{limits}}}"));
        let mut shell = User::Root.shell(&world, id, &["--publish", "3000"]);
        start_server(&world, &mut shell, "127.0.0.1", 3000);
        assert!(answers("127.0.0.1:3000"), "{limits}");
        assert!(!answers("127.0.0.1:3000"), "{limits}");
        shell.finish().exits(0);
        let log = world.log_of(id);
        log.find(json!({"event": "connection", "decision": "refused", "code": code}));
    }
}

#[test]
fn one_connection_is_capped_and_may_not_idle() {
    let world = world();
    for (id, limits, code) in [
        ("a", "requestBytes: 7", "request_too_large"),
        ("b", "idleTimeout: 1s", "idle_timeout"),
    ] {
        world.policy(&format!("limits: {{{limits}}}"));
        let mut shell = User::Root.shell(&world, id, &["--publish", "3000"]);
        start_server(&world, &mut shell, "127.0.0.1", 3000);
        let mut stream = connect("127.0.0.1:3000").unwrap();
        stream.write_all(b"ping").unwrap();
        let error = stream.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        shell.finish().exits(0);
        let log = world.log_of(id);
        log.find(json!({"protocol": "published", "code": code}));
    }
}

#[test]
fn a_run_publishes_a_bounded_number_of_ports() {
    let world = world();
    world.policy("");
    let flags: Vec<String> = (3000..3033)
        .map(|port| format!("--publish={port}"))
        .collect();
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let run = finish(world.run_with(&flags).arg("true"));
    run.exits(125).complains("at most 32 ports");
}

#[test]
fn a_port_outlasts_the_daemon_and_ends_with_a_revocation() {
    let world = world();
    world.policy("");
    let daemon = daemon_with_users(&world);
    let mut shell = User::Alice.shell(&world, "one", &["--publish", "3000"]);
    start_server(&world, &mut shell, "127.0.0.1", 3000);
    drop(daemon);
    let _daemon = world.daemon();
    eventually("the port opens", || answers("127.0.0.1:3000").then_some(()));

    let mut open = connect("127.0.0.1:3000").unwrap();
    assert!(is_answered(&mut open));
    User::Alice.postern(&world, &["revoke", "one"]).ok();
    assert!(!is_answered(&mut open));
    assert!(connect("127.0.0.1:3000").is_none());
    let log = User::Alice.log(&world, "one");
    log.find(json!({"event": "outcome", "protocol": "published", "code": "run_ended"}));
}

#[test]
fn another_member_may_not_publish_a_port_of_the_run() {
    let world = world();
    world.policy("");
    let _daemon = daemon_with_users(&world);
    let _shell = User::Alice.shell(&world, "one", &[]);
    let publish_as = |user: User| {
        world.sh(&format!(
            "setpriv --reuid {} curl -s -o /dev/null -w '%{{http_code}}' \
             --unix-socket ../control.sock -d '{}' http://postern/v1/runs/one/publish",
            user as u32,
            json!({"machinePort": 3000, "runPort": 3000}),
        ))
    };
    assert_eq!(publish_as(User::Bob), "403");
    assert_eq!(publish_as(User::Dave), "404");
    assert!(connect("127.0.0.1:3000").is_none());
    assert_eq!(publish_as(User::Alice), "200");
}
