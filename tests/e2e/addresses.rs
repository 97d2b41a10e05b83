//! Resolving and dialling. Every address here is on the test's own loopback.

use std::net::Ipv4Addr;

use postern_testkit::finish;
use serde_json::json;

use crate::{
    raw::{RawClient, verdict},
    world,
};

const OPENED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 5);
const CLOSED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 6);
const POLICY: &str = "services:
  wild: {host: '*.wild.test', allow: [GET /ok], upstream: {allowAddresses: [127.0.0.5], caFile: origin-ca.pem}}";

#[test]
fn every_address_of_every_answer_is_judged_and_the_judged_one_is_dialled() {
    let world = world();
    let origin = world.origin();
    world.configure("dns: {servers: [127.0.0.1]}");
    world.policy(POLICY);
    let dns = world.dns_server(|name, before| match name.split('.').next().unwrap() {
        "rebind" => Some(vec![if before == 0 { OPENED } else { CLOSED }]),
        "mixed" => Some(vec![OPENED, CLOSED]),
        _ => Some(Vec::new()),
    });
    let mut client = RawClient::start(&world);
    assert_eq!(verdict(&client.get("rebind.wild.test", "/ok")), "200");
    assert_eq!(
        (origin.connections(), dns.asked()),
        (1, vec!["rebind.wild.test".to_owned()])
    );
    // The first run would use its checked connection again, so a second run dials.
    let mut second = RawClient::start(&world);
    assert_eq!(
        verdict(&second.get("rebind.wild.test", "/ok")),
        "403 address_refused"
    );
    assert_eq!(
        verdict(&second.get("mixed.wild.test", "/ok")),
        "403 address_refused"
    );
    assert_eq!(
        verdict(&second.get("empty.wild.test", "/ok")),
        "502 dns_failed"
    );
    assert_eq!(origin.connections(), 1);

    second
        .0
        .finish()
        .complains("list it in `upstream.allowAddresses`");
    client.0.finish();
    world
        .log_of("r1")
        .find(json!({"event": "outcome", "address": "127.0.0.5", "status": 200}));
    world
        .log_of("r2")
        .find(json!({"event": "outcome", "code": "address_refused", "address": "127.0.0.6"}));
}

#[test]
fn a_runs_queries_never_leave_and_a_silent_server_opens_nothing() {
    let world = world();
    let origin = world.origin();
    world.configure("dns: {servers: [127.0.0.1], timeout: 1s}");
    world.policy(POLICY);
    let dns = world.dns_server(|_, _| None);
    let mut client = RawClient::start(&world);
    assert!(
        client.get("data.outside.test", "/ok")["error"]
            .as_str()
            .unwrap()
            .contains("gaierror")
    );
    assert!(client.get("wild.test", "/ok")["error"].is_string());
    assert_eq!(
        verdict(&client.get("data.wild.test", "/refused")),
        "403 request_not_allowed"
    );
    assert!(dns.asked().is_empty(), "only a decided request is resolved");

    let answer = client.get("slow.wild.test", "/ok");
    assert_eq!(verdict(&answer), "504 dns_timeout");
    assert!(!answer.to_string().contains("wild.test"));
    assert_eq!(origin.connections(), 0);
}

#[test]
fn the_nodes_own_and_denied_addresses_are_refused() {
    let world = world();
    let origin = world.origin();
    // A global address, which here is on loopback.
    world.sh("ip address add 93.184.216.1/32 dev lo");
    world.configure("dns: {servers: [127.0.0.1]}\ndenyAddresses: [127.0.0.5]");
    world.policy(POLICY);
    world.dns_server(|name, _| {
        Some(vec![if name.starts_with("own") {
            Ipv4Addr::new(93, 184, 216, 1)
        } else {
            OPENED
        }])
    });
    let mut client = RawClient::start(&world);
    for host in ["own.wild.test", "denied.wild.test"] {
        assert_eq!(verdict(&client.get(host, "/ok")), "403 address_refused");
    }
    client
        .0
        .finish()
        .complains("the node's own")
        .complains("denyAddresses")
        .complains("only the node's configuration can");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn an_origin_that_cannot_be_verified_or_reached_gets_nothing_and_the_run_learns_nothing() {
    let world = world();
    let origin = world.origin();
    let pinned = "addresses: [127.0.0.1], allowAddresses: [127.0.0.1]";
    world.policy(&format!(
        "services:
  untrusted: {{host: api.test, allow: [GET /], upstream: {{{pinned}}}}}
  misnamed: {{host: stranger.test, allow: [GET /], UPSTREAM}}
  closed: {{host: open.test, port: 444, allow: [GET /], UPSTREAM}}
  second: {{host: other.test, allow: [GET /], upstream: {{addresses: ['::1', 127.0.0.1], allowAddresses: ['::1', 127.0.0.1], caFile: origin-ca.pem}}}}"
    ));
    let script = "for to in api.test stranger.test open.test:444 other.test; do curl -s https://$to/ | sed 's/\"auditId\":[0-9]*,//'; done";
    // Postern's own proxy variable is ignored.
    let run = finish(
        world
            .run_with(&[])
            .env("HTTPS_PROXY", "http://127.0.0.1:9")
            .args(["sh", "-c", script]),
    )
    .ok();
    let tls = r#"{"code":"tls_failed","message":"No verified TLS connection to the origin could be made."}"#;
    assert_eq!(
        run,
        format!(
            "{tls}\n{tls}\n{}\nok",
            r#"{"code":"connect_failed","message":"The origin could not be reached."}"#
        )
    );
    assert_eq!(origin.take_one().header("host"), "other.test");
}

#[test]
fn the_nodes_hosts_and_dns_servers_may_change_under_a_run() {
    let world = world();
    world.origin();
    world.configure("dns: {timeout: 1s}");
    world.policy(POLICY);
    world.write("hosts", "");
    world.write("resolv.conf", "nameserver 127.0.0.9\n");
    world.sh("mount --bind ../hosts /etc/hosts; mount --bind ../resolv.conf /etc/resolv.conf");
    world.dns_server(|_, _| Some(vec![[127, 0, 0, 5].into()]));
    let mut client = RawClient::start(&world);
    assert_ne!(client.get("listed.wild.test", "/ok")["status"], 200);

    world.write("hosts", "127.0.0.5 listed.wild.test\n");
    assert_eq!(client.get("listed.wild.test", "/ok")["status"], 200);
    assert_ne!(client.get("served.wild.test", "/ok")["status"], 200);

    world.write("resolv.conf", "# Another network.\nnameserver 127.0.0.1\n");
    assert_eq!(client.get("served.wild.test", "/ok")["status"], 200);
}
