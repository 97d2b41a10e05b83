//! `http://postern.internal/refusals`.

use serde_json::Value;

use super::users::{BOTH_WAYS, daemon_with_users};
use crate::world;

#[test]
fn an_agent_learns_why_it_was_refused_and_nothing_that_only_the_log_holds() {
    let world = world();
    let _dns = world.make_origins_public();
    world.policy(
        "quiet: [telemetry.test]
services:
  inner: {host: private.test, allow: [GET /]}
  open: {host: open.test, allow: [GET /**], deny: [GET /hidden-rule/**]}",
    );
    let _daemon = daemon_with_users(&world);
    for user in BOTH_WAYS {
        let mut shell = user.shell(&world, "one", &[]);
        shell.ask("curl -s https://missing.test https://telemetry.test https://private.test");
        let body = shell.ask("curl -s https://open.test/HIDDEN-RULE/x");
        let body: Value = serde_json::from_str(&body).unwrap();
        let scope = shell.ask("curl -s http://postern.internal/scope");
        let scope: Value = serde_json::from_str(&scope).unwrap();
        assert_eq!(body["help"], scope["refusals"]);

        let text = shell.ask(&format!("curl -s {}", body["help"]));
        for hidden in [
            "127.0.0",
            "allowAddresses",
            "hidden-rule",
            "telemetry",
            "team",
        ] {
            assert!(!text.contains(hidden), "{text}");
        }
        let listed: Value = serde_json::from_str(&text).unwrap();
        let [name, address, denied] = listed["refusals"].as_array().unwrap().as_slice() else {
            panic!("{text}");
        };
        assert_eq!(name["subject"], "the name missing.test");
        assert_eq!(name["message"], "This host is outside the run's scope.");
        assert_eq!(address["code"], "address_refused");
        assert_eq!(denied["number"], body["auditId"]);

        // The remedy is a command that works as it stands.
        let command = name["remedy"].as_str().unwrap().split('`').nth(1).unwrap();
        let arguments: Vec<&str> = command.split(' ').skip(1).collect();
        user.postern(&world, &arguments).ok();
        assert_ne!(shell.ask("getent ahostsv4 missing.test"), "");

        shell.ask("for n in $(seq 60); do getent hosts h$n.test; done");
        let text = shell.ask("curl -s http://postern.internal/refusals");
        let listed: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(listed["refusals"].as_array().unwrap().len(), 50);
        shell.finish().exits(0);
    }
}
