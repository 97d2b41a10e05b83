//! The policy's `quiet` key.

use postern_testkit::finish;
use serde_json::json;

use super::users::{User, daemon_with_users};
use crate::world;

const POLICY: &str = "
quiet: [telemetry.test, '*.stats.test', open.test/events/**, elsewhere.test/events/**]
services:
  open: {host: open.test, allow: [POST /events/big], limits: {requestBytes: 1}, UPSTREAM}";

#[test]
fn a_quiet_refusal_is_refused_recorded_and_counted_but_not_printed() {
    let world = world();
    let origin = world.origin();
    world.policy(POLICY);
    let daemon = world.daemon();
    let script = "for url in telemetry.test a.stats.test open.test/events/1; do
            curl -sf https://$url || echo refused
        done";
    for (id, flags) in [("r1", &[][..]), ("r2", &["--daemon"])] {
        let run = finish(world.run_with(flags).args(["sh", "-c", script]));
        assert_eq!(run.stderr, "");
        assert_eq!(run.ok(), "refused\nrefused\nrefused");
        for host in ["telemetry.test", "a.stats.test", "open.test"] {
            let log = world.log_of(id);
            log.find(json!({"host": host, "decision": "refused", "quiet": true}));
        }
        let shown = finish(&mut world.postern(&["audit", "show", id, "--refused"])).ok();
        assert!(shown.contains("telemetry.test"), "{shown}");
    }
    assert!(origin.take().is_empty());
    assert!(daemon.metric("postern_dns_refused_total") >= 2.0);
    let requests = r#"postern_requests_total{decision="refused",reason="request_not_allowed"}"#;
    assert_eq!(daemon.metric(requests), 1.0);
}

#[test]
fn other_hosts_other_paths_and_limits_are_still_printed() {
    let world = world();
    world.policy(POLICY);
    let run = world.run(
        "curl -s https://stats.test https://elsewhere.test https://open.test/other
        curl -s -d 'too large' https://open.test/events/big",
    );
    run.complains("the name stats.test")
        .complains("the name elsewhere.test")
        .complains("open.test:443/other")
        .complains("request_too_large");
    assert_eq!(world.log().count(json!({"quiet": true})), 0);
}

#[test]
fn check_refuses_an_entry_that_could_never_match() {
    let world = world();
    for entry in ["https://a.test/x", "a.test:443", "a.test/x?y=1", "a.*.test"] {
        world.policy(&format!("quiet: ['{entry}']"));
        let check = finish(&mut world.postern(&["check", "../policy.yaml"]));
        check.exits(2).complains("quiet");
    }
}

#[test]
fn making_more_quiet_is_not_switching_something_off() {
    let world = world();
    world.policy("quiet: [a.test]");
    let _daemon = daemon_with_users(&world);
    let _shell = User::Alice.shell(&world, "one", &[]);
    let replace = ["runs", "one", "--set-policy", "../policy.yaml"];
    world.policy("quiet: [a.test, b.test]");
    let refused = User::Carol.postern(&world, &replace);
    refused.exits(1).complains("can only be narrowed");
    world.policy("");
    User::Carol.postern(&world, &replace).ok();
}
