//! Who may do what, and who may learn of it.

use postern_testkit::{Daemon, KEY, World, finish};
use serde_json::{Value, json};

use crate::{runs::creation, world};

/// Each operator's token is its name.
pub fn start(world: &World, more: &str) -> Daemon {
    let operator = |(name, rest): (&str, &str)| {
        format!(
            "  {name}: {{tokenSha256: '{}', {rest}}}\n",
            world.sh(&format!("printf {name} | sha256sum | cut -c-64"))
        )
    };
    let operators = [
        ("admin", "role: admin, workspace: red"),
        ("member", "role: member, workspace: red"),
        ("auditor", "role: auditor, workspace: red"),
        (
            "fenced",
            "role: member, workspace: red, cgroups: [/elsewhere]",
        ),
        (
            "blind",
            "role: member, workspace: red, permissions: [runs.create]",
        ),
        ("rival", "role: admin, workspace: blue"),
    ];
    world.configure(&format!(
        "{more}\noperators:\n{}",
        operators.map(operator).concat()
    ));
    world.daemon()
}

pub fn credential(world: &World, host: &str) -> Value {
    let upstream = json!({"addresses": ["127.0.0.1"], "allowAddresses": ["127.0.0.1"], "caFile": world.path("origin-ca.pem")});
    json!({"definition": {"hosts": [host], "secret": {"store": "api"}, "inject": "bearer", "upstream": upstream}})
}

fn naming_the_credential(pid: i32, host: &str) -> Value {
    json!({"id": "c", "pid": pid, "policy": {"version": 1, "services": {"api": {"host": host, "credential": "key", "allow": ["GET /**"]}}}})
}

#[test]
fn a_member_uses_a_credential_and_cannot_aim_it_and_anyone_can_switch_it_off() {
    let world = world();
    world.origin();
    let daemon = start(&world, "");
    let mut container = world.container();
    let status = |who, route, body: Value| daemon.call_as(Some(who), route, &body).0;
    let pid = container.pid();
    for (route, body) in [
        ("PUT /v1/secrets/api", json!({"value": KEY})),
        ("PUT /v1/credentials/key", credential(&world, "api.test")),
    ] {
        assert_eq!(
            [
                status("member", route, body.clone()),
                status("auditor", route, body.clone()),
                status("admin", route, body)
            ],
            [403, 403, 200]
        );
    }

    let with = |place: &str, key: &str, value: Value| {
        let mut request = naming_the_credential(pid, "api.test");
        request.pointer_mut(place).unwrap()[key] = value;
        request
    };
    for (who, request, expected) in [
        ("member", naming_the_credential(pid, "evil.test"), 400),
        (
            "member",
            with(
                "/policy/services/api",
                "upstream",
                json!({"addresses": ["8.8.8.8"]}),
            ),
            400,
        ),
        (
            "member",
            with("/policy/services/api", "cleartext", json!(true)),
            400,
        ),
        (
            "member",
            with(
                "/policy",
                "credentials",
                json!({"key": credential(&world, "evil.test")["definition"]}),
            ),
            403,
        ),
        (
            "member",
            with(
                "/policy/services",
                "own",
                json!({"host": "a.test", "upstream": {"caFile": "/etc/shadow"}}),
            ),
            403,
        ),
        (
            "member",
            with(
                "/policy/services",
                "own",
                json!({"host": "a.test", "upstream": {"allowAddresses": ["127.0.0.0/8"]}}),
            ),
            403,
        ),
        (
            "admin",
            with(
                "/policy",
                "credentials",
                json!({"key": {"hosts": ["api.test"], "inject": "bearer", "secret": {"file": world.path("keys/master.key")}}}),
            ),
            400,
        ),
        ("auditor", naming_the_credential(pid, "api.test"), 403),
        ("fenced", naming_the_credential(pid, "api.test"), 403),
        ("stranger", naming_the_credential(pid, "api.test"), 401),
        ("member", naming_the_credential(pid, "api.test"), 200),
    ] {
        assert_eq!(
            status(who, "POST /v1/runs", request.clone()),
            expected,
            "{who}: {request}"
        );
    }
    assert_eq!(
        (
            daemon.call_as(None, "GET /v1/runs", &Value::Null).0,
            status("blind", "GET /v1/runs", Value::Null)
        ),
        (401, 403)
    );
    let mut fetch = || container.ask("curl -sk https://api.test/private");
    assert_eq!(fetch(), "welcome");

    let policy =
        |deny: Value| json!({"policy": with("/policy/services/api", "deny", deny)["policy"]});
    assert_eq!(
        status(
            "auditor",
            "PUT /v1/runs/c/policy",
            policy(json!(["GET /private"]))
        ),
        200
    );
    assert!(fetch().contains("request_denied"));
    assert_eq!(
        status("auditor", "PUT /v1/runs/c/policy", policy(json!([]))),
        403
    );
    assert_eq!(
        status("member", "PUT /v1/runs/c/policy", policy(json!([]))),
        200
    );

    for (who, route, body, served) in [
        (
            "auditor",
            "POST /v1/credentials/key/disable",
            json!({}),
            false,
        ),
        (
            "admin",
            "PUT /v1/credentials/key",
            credential(&world, "api.test"),
            true,
        ),
        (
            "admin",
            "PUT /v1/credentials/key",
            credential(&world, "other.test"),
            false,
        ),
        ("admin", "DELETE /v1/credentials/key", Value::Null, false),
    ] {
        assert_eq!(status(who, route, body), 200);
        assert!(
            fetch().contains(if served {
                "welcome"
            } else {
                "credential_unavailable"
            }),
            "{route}"
        );
    }
    assert_eq!(status("auditor", "POST /v1/runs/c/revoke", json!({})), 200);

    let journal = finish(&mut world.postern(&["audit", "list", "--workspace", "red"])).ok();
    let journal = journal
        .lines()
        .find(|id| id.starts_with("operators-"))
        .unwrap()
        .to_owned();
    let shown = finish(&mut world.postern(&["audit", "show", &journal, "--workspace", "red"])).ok();
    let has = |words: [&str; 3]| {
        shown
            .lines()
            .any(|line| words.iter().all(|word| line.contains(word)))
    };
    assert!(
        has(["refused", "set secret api", "=member"])
            && has(["allowed", "revoke run c", "=auditor"])
            && !shown.contains(KEY),
        "{shown}"
    );
    finish(&mut world.postern(&["audit", "verify", &journal, "--workspace", "red"])).exits(3);
}

#[test]
fn a_workspace_learns_nothing_of_another() {
    let world = world();
    world.origin();
    crate::secrets::stored_policy(&world);
    let daemon = start(&world, "");
    let red = world.container();
    let mut blue = world.container();
    let rival = |route: &str| daemon.call_as(Some("rival"), route, &json!({}));
    let routes = [
        "GET /v1/runs?all=true",
        "GET /v1/runs/c",
        "GET /v1/runs/c/audit",
        "GET /v1/runs/c/trust?folder=/x",
        "POST /v1/runs/c/revoke",
        "GET /v1/secrets",
        "DELETE /v1/secrets/api",
        "GET /v1/credentials",
        "POST /v1/credentials/key/disable",
    ];
    let before = routes.map(rival);
    for (route, body) in [
        ("PUT /v1/secrets/api", json!({"value": KEY})),
        ("PUT /v1/credentials/key", credential(&world, "api.test")),
        ("POST /v1/runs", creation(&world, "c", red.pid())),
    ] {
        assert_eq!(daemon.call_as(Some("admin"), route, &body).0, 200);
    }
    assert_eq!(routes.map(rival), before);
    assert_eq!(rival("POST /v1/master-key/rotate").0, 403);

    assert_eq!(
        daemon
            .call_as(
                Some("rival"),
                "POST /v1/runs",
                &creation(&world, "c", blue.pid())
            )
            .0,
        200,
        "ids are each workspace's own"
    );
    assert!(
        blue.ask("curl -sk https://api.test/private")
            .contains("credential_unavailable")
    );
}

#[test]
fn the_nodes_bounds_hold_for_admins_too() {
    let world = world();
    world.origin();
    let daemon = start(
        &world,
        "allowAddresses: [127.0.0.0/8]\nlimits: {responseBytes: 1KB}",
    );
    let mut container = world.container();
    world.policy("services: {a: {host: api.test, upstream: {allowAddresses: [10.0.0.0/8]}}}");
    let (status, refused) = daemon.call_as(
        Some("admin"),
        "POST /v1/runs",
        &creation(&world, "c", container.pid()),
    );
    assert!(
        status == 400
            && refused
                .to_string()
                .contains("does not let policies open 10.0.0.0/8"),
        "{refused}"
    );
    world.usual_policy("    limits: {responseBytes: 1GB}");
    assert_eq!(
        daemon
            .call_as(
                Some("admin"),
                "POST /v1/runs",
                &creation(&world, "c", container.pid())
            )
            .0,
        200
    );
    assert!(
        container
            .ask("curl -sk https://api.test/bytes/1001")
            .contains("response_too_large")
    );
}

#[test]
fn a_run_cannot_call_the_daemon_even_as_an_operators_uid() {
    let world = world();
    world.policy("");
    world.configure("operators: {root: {uid: 0, role: admin}, nobody: {uid: 65534, role: admin}}");
    let _daemon = world.daemon();
    let mut container = world.container();
    let call = "curl -s --unix-socket ../control.sock http://postern/v1/operator";
    assert!(container.ask(call).contains(r#""name":"nobody""#));
    world.attach(&mut container, "c");
    assert!(container.ask(call).contains("a run cannot call the daemon"));
}
