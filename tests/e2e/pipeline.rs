//! The order of a request's steps, and what happens between them when the policy changes.

use std::{
    io::{BufRead, BufReader, Write},
    sync::{Arc, Mutex},
};

use nix::sys::signal::Signal;
use postern_testkit::{Container, Daemon, KEY, Running, World, eventually, finish};
use serde_json::{Value, json};

use crate::{secrets::set_secret, world};

/// Starts a POST whose head Postern has judged, and whose body it now waits for.
pub fn start_slow_post(container: &mut Container, url: &str) {
    container.ask(&format!(
        "rm -f body trace answer; mkfifo body
        curl -sv --http1.1 {url} -X POST -T - -H 'content-type: application/json' \
            --expect100-timeout 60 <body >answer 2>trace &
        exec 3>body
        until grep -qs '100 Continue' trace; do sleep .02; done"
    ));
}

/// Sends the body of that POST, which holds no single quote.
pub fn finish_slow_post(container: &mut Container, body: &str) {
    container.ask(&format!("printf %s '{body}' >&3; exec 3>&-"));
}

/// Waits until a new policy has withdrawn this many calls that were waiting for approval.
pub fn wait_for_withdrawals(world: &World, count: u64) {
    let withdrawn = json!({"event": "approval", "action": "withdrawn"});
    eventually("the call is withdrawn", || {
        (world.log_of("c").count(withdrawn.clone()) == count).then_some(())
    });
}

/// Puts `policy.yaml` in force for the run `c`.
pub fn replace_policy(world: &World) {
    finish(&mut world.postern(&["runs", "c", "--set-policy", "../policy.yaml"])).ok();
}

/// The one call that waits for a person, unless the client has had its answer first.
#[track_caller]
pub fn waiting_call(world: &World, daemon: &Daemon) -> Value {
    eventually("a call waits", || {
        let answer = std::fs::read_to_string(world.path("work/answer")).unwrap_or_default();
        assert_eq!(answer, "", "the call did not wait");
        daemon
            .call("GET /v1/approvals", &Value::Null)
            .get(0)
            .cloned()
    })
}

pub fn approve(daemon: &Daemon, call: &Value) {
    let id = call["id"].as_str().unwrap();
    daemon.call(
        &format!("POST /v1/approvals/{id}/approve"),
        &json!({"reason": "I read it"}),
    );
}

const GRAPHQL: &str = "    graphql: {path: /mirror, query: [viewer]}";
const VIEWER: &str = r#"{"query": "{ viewer { login } }"}"#;

#[test]
fn a_request_whose_body_was_slow_is_judged_by_the_policy_of_the_moment() {
    let world = world();
    let origin = world.origin();
    world.usual_policy(GRAPHQL);
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");

    start_slow_post(&mut container, "https://api.test/mirror");
    world.usual_policy(&format!("{GRAPHQL}\n    approve: [POST /mirror]"));
    replace_policy(&world);
    finish_slow_post(&mut container, VIEWER);
    let call = waiting_call(&world, &daemon);
    assert_eq!(call["arguments"], VIEWER);
    assert!(origin.take().is_empty());
    approve(&daemon, &call);
    assert_eq!(container.ask("wait; cat answer"), VIEWER);
    origin.take_one();

    world.usual_policy(GRAPHQL);
    replace_policy(&world);
    start_slow_post(&mut container, "https://api.test/mirror");
    world.usual_policy(&GRAPHQL.replace("viewer", "other"));
    replace_policy(&world);
    finish_slow_post(&mut container, VIEWER);
    assert!(
        container
            .ask("wait; cat answer")
            .contains("operation_not_allowed")
    );
    assert!(origin.take().is_empty());
}

#[test]
fn nothing_is_sent_to_an_address_that_was_denied_before_the_request_had_one() {
    let world = world();
    let origin = world.origin();
    // The body is read for its field after the request is on record, and before it is dialled.
    world.policy(
        "credentials: {key: {hosts: [api.test], secret: {env: TEST_KEY}, inject: {body: token}, UPSTREAM}}
services: {api: {host: api.test, credential: key, allow: ['* /**']}}",
    );
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");

    start_slow_post(&mut container, "https://api.test/mirror");
    world.configure("denyAddresses: [127.0.0.1]");
    daemon.process.signal(Signal::SIGHUP);
    eventually("the address is denied", || {
        let answer = container.ask("curl -s https://api.test/private");
        answer.contains("address_refused").then_some(())
    });
    origin.take();
    finish_slow_post(&mut container, "{}");
    let answer = container.ask("wait; cat answer");
    assert!(answer.contains("scope_narrowed"), "{answer}");
    assert!(origin.take().is_empty());
}

#[test]
fn an_approval_outlasts_a_new_secret_but_not_a_new_policy() {
    let world = world();
    let origin = world.origin();
    world.usual_policy("    approve: [POST /mirror]");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    let post = "rm -f answer; curl -s https://api.test/mirror -d order >answer &";

    container.ask(post);
    let call = waiting_call(&world, &daemon);
    set_secret(&world, "unrelated", "pk-unrelated-0123456789").ok();
    approve(&daemon, &call);
    assert_eq!(container.ask("wait; cat answer"), "order");
    origin.take_one();

    container.ask(post);
    let call = waiting_call(&world, &daemon);
    world.usual_policy("    approve: [POST /mirror]\n    deny: [GET /other]");
    replace_policy(&world);
    wait_for_withdrawals(&world, 1);
    let asked_again = waiting_call(&world, &daemon);
    assert_ne!(asked_again["id"], call["id"]);
    assert!(origin.take().is_empty());
    approve(&daemon, &asked_again);
    assert_eq!(container.ask("wait; cat answer"), "order");
    origin.take_one();
}

#[test]
fn the_rate_bounds_every_kind_of_record_that_a_run_can_ask_for() {
    const ATTEMPTS: usize = 100;
    let list_tools = r#"-d '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'"#;
    let call_tool = r#"-d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t"}}'"#;
    let allowed_calls = json!({"event": "tool", "decision": "allowed"});
    for (request, records) in [
        ("http://postern.internal/scope".to_owned(), &allowed_calls),
        ("http://postern.internal/context".to_owned(), &allowed_calls),
        (
            format!("http://postern.internal/mcp {list_tools}"),
            &allowed_calls,
        ),
        (
            format!("http://postern.internal/mcp {call_tool}"),
            &allowed_calls,
        ),
        (
            "https://api.test/held".to_owned(),
            &json!({"event": "approval", "action": "asked"}),
        ),
    ] {
        let world = world();
        let _origin = world.origin();
        // So low a rate admits one request, however slow the machine.
        world.usual_policy(
            "    approve: [GET /held]
tools: {t: {service: api, request: {path: /}}}
limits: {requestsPerSecond: 0.001, approvalTimeout: 10ms}",
        );
        let (url, flags) = request.split_once(' ').unwrap_or((&request, ""));
        let answers = world
            .run(&format!("curl -s {flags} '{url}#[1-{ATTEMPTS}]'"))
            .ok();
        assert_eq!(
            answers.matches("rate_limited").count(),
            ATTEMPTS - 1,
            "{request}"
        );
        assert_eq!(world.log().count(records.clone()), 1, "{request}");
    }
}

/// An origin that answers one request on each connection, and hangs up once it has read the second.
/// Gives the request lines that it has read.
fn start_origin_that_hangs_up(world: &World) -> Arc<Mutex<Vec<String>>> {
    let request_lines = Arc::new(Mutex::new(Vec::new()));
    let seen = request_lines.clone();
    world.tcp_server(80, move |stream| {
        let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let mut read_request = || {
            let head: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
            seen.lock().unwrap().extend(head.into_iter().next());
        };
        read_request();
        let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
        read_request();
    });
    request_lines
}

#[test]
fn an_approved_request_is_never_sent_twice() {
    let world = world();
    let request_lines = start_origin_that_hangs_up(&world);
    let times_sent = |path: &str| {
        let line = format!("DELETE {path} HTTP/1.1");
        request_lines
            .lock()
            .unwrap()
            .iter()
            .filter(|seen| **seen == line)
            .count()
    };
    world.policy("services: {s: {host: open.test, port: 80, allow: ['* /**'], approve: [DELETE /held], UPSTREAM}}");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");

    // Without an approval, an idempotent request does go again, on a new connection.
    container.ask("curl -s http://open.test/");
    assert_eq!(
        container.ask("curl -s -X DELETE http://open.test/free"),
        "ok"
    );
    assert_eq!(times_sent("/free"), 2);

    container.ask("curl -s -X DELETE http://open.test/held >answer &");
    approve(&daemon, &waiting_call(&world, &daemon));
    let answer = container.ask("wait; cat answer");
    assert_eq!(times_sent("/held"), 1);
    assert!(answer.contains("origin_failed"), "{answer}");
}

#[test]
fn a_new_secret_or_policy_keeps_the_connections_that_it_would_make_again() {
    let world = world();
    let origin = world.origin();
    world.usual_policy("");
    let _daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    let mut get = || container.ask("curl -s https://open.test/");
    assert_eq!(get(), "ok");

    set_secret(&world, "unrelated", "pk-unrelated-0123456789").ok();
    assert_eq!(get(), "ok");
    world.usual_policy("    deny: [GET /other]");
    replace_policy(&world);
    assert_eq!(get(), "ok");
    assert_eq!(origin.connections(), 1);

    // The kept connection was verified with a CA that the policy no longer trusts.
    let without_ca = world
        .read("policy.yaml")
        .replace(", caFile: origin-ca.pem", "");
    world.write("policy.yaml", without_ca);
    replace_policy(&world);
    assert!(get().contains("tls_failed"));
}

#[test]
fn a_new_secret_does_not_reset_the_count_of_buffered_bytes() {
    let world = world();
    let _origin = world.origin();
    world.usual_policy(GRAPHQL);
    let _daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    world.write("work/hold.py", include_str!("hold_bodies.py"));

    container.write("mkfifo go; python3 -u hold.py\n");
    assert_eq!(container.line(), "full");
    set_secret(&world, "unrelated", "pk-unrelated-0123456789").ok();
    world.sh("echo >go");
    assert_eq!(container.line(), "429");
}

#[test]
fn debug_logging_tells_the_story_of_a_request_without_its_secrets() {
    let world = world();
    let _origin = world.origin();
    world.usual_policy("");
    let script = format!(
        "curl -s 'https://api.test/echo/{KEY}?token=in-the-query' -H 'x-private: in-a-header' -d in-the-body
        curl -s https://api.test/a/../b --path-as-is"
    );
    let mut command = world.run_with(&[]);
    command
        .args(["bash", "-c", &script])
        .env("POSTERN_LOG", "postern=debug");
    let log = Running::start(&mut command).finish().exits(0).stderr;

    let mut rest = log.as_str();
    for step in [
        "accepted",
        "ended TLS",
        "parsed",
        "authorized service=api",
        "admitted",
        "recorded audit_id=",
        "prepared the credential",
        "dialling",
        "connected address=127.0.0.1",
        "the origin answered status=200",
        "masked a secret in the body",
        "ended sent_bytes=11",
        "refused code=\"ambiguous_path\"",
    ] {
        let at = rest
            .find(step)
            .unwrap_or_else(|| panic!("no `{step}` in its turn in\n{log}"));
        rest = &rest[at..];
    }
    let context = "connection{run=r1 to=api.test:443}:request{method=\"POST\" path=\"/echo/****";
    assert!(log.contains(context), "{log}");
    for private in [KEY, "in-the-query", "in-a-header", "in-the-body"] {
        assert!(!log.contains(private), "{private} is in\n{log}");
    }
}

#[test]
fn asking_for_the_context_leaves_the_rate_to_its_prefetches() {
    let world = world();
    let _origin = world.origin();
    world.usual_policy(
        "tools: {t: {service: api, prefetch: true, request: {path: /private}}}
limits: {requestsPerSecond: 0.001}",
    );
    let context = world.run("curl -s http://postern.internal/context").ok();
    assert!(context.contains("welcome"), "{context}");
}

#[test]
fn a_waiting_request_hears_at_once_that_a_new_policy_denies_it() {
    let world = world();
    world.usual_policy("    approve: [POST /mirror]");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    container.ask("curl -s https://api.test/mirror -d order >answer &");
    waiting_call(&world, &daemon);

    world.usual_policy("    deny: [POST /mirror]");
    replace_policy(&world);
    wait_for_withdrawals(&world, 1);
    assert!(container.ask("wait; cat answer").contains("request_denied"));
}

#[test]
fn a_secret_that_is_sent_as_a_method_stays_out_of_the_log() {
    let world = world();
    world.usual_policy("");
    let key = postern_testkit::KEY;
    let run = world.run(&format!("curl -s -X {key} https://api.test/"));
    assert!(!run.stderr.contains(key), "{run}");
    world.log().find(json!({"method": "*".repeat(key.len())}));
}
