//! Rules by type and for JSON bodies, as a user writes them for an API that has no preset.

use std::sync::Arc;

use http::Response;
use postern_testkit::{Container, Daemon, KEY, Protocols, World, eventually, full, streamed};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    pipeline::{finish_slow_post, replace_policy, start_slow_post},
    runs::{await_cut, start_stream},
    secrets::set_secret,
    world,
};

const SERVICES: &str = "services:
  tracker:
    host: api.test
    UPSTREAM
    json:
      requests:
        POST /reviews:
          body: {any: [text], values: {event: [COMMENT]}, ids: {ticket: ticket of the team}}
      ids:
        ticket of the team: {get: /tickets/$id, expect: {team.name: [web]}}
    graphql:
      types:
        Query: {edges: {team: Team}, arguments: {team: {values: {key: [WEB]}}}}
        Team: {fields: [name]}";

#[test]
#[rustfmt::skip]
fn a_users_own_rules_judge_each_member_and_field() {
    let world = world();
    world.policy(SERVICES);
    let origin = world.serve(443, Protocols::Http1, |request| async move {
        let team = if request.uri().path() == "/tickets/7" { "web" } else { "db" };
        Response::new(full(json!({"team": {"name": team}}).to_string()))
    });
    let mut run = world.shell();
    let query = |text: &str| json!({"query": text});
    for (path, body, answer, received) in [
        ("/reviews", json!({"ticket": 7, "event": "COMMENT", "text": "Hi"}), "team", "/tickets/7 /reviews"),
        ("/reviews", json!({"ticket": 8, "event": "COMMENT"}), "argument_not_allowed", "/tickets/8"),
        ("/reviews", json!({"ticket": 7, "event": "APPROVE"}), "argument_not_allowed", ""),
        ("/reviews", json!({"ticket": 7, "event": "COMMENT", "more": 1}), "argument_not_allowed", ""),
        ("/graphql", query(r#"{team(key: "WEB") {name}}"#), "team", "/graphql"),
        ("/graphql", query(r#"{team(key: "DB") {name}}"#), "argument_not_allowed", ""),
        ("/graphql", query(r#"{team(key: "WEB") {secret}}"#), "operation_not_allowed", ""),
    ] {
        let got = run.ask(&format!("curl -s --json '{body}' https://api.test{path}"));
        assert!(got.contains(answer), "{body}: {got}");
        let targets: Vec<String> = origin.take().into_iter().map(|seen| seen.target).collect();
        assert_eq!(targets.join(" "), received, "{body}");
    }
}

/// A tracker with a credential. `ticket` is the rule for that member of a review.
fn tracker(ticket: &str, allow: &str) -> String {
    format!(
        "credentials: {{key: {{hosts: [api.test], secret: {{store: api}}, inject: bearer, UPSTREAM}}}}
services:
  tracker:
    host: api.test
    credential: key
    allow: [{allow}]
    json:
      requests: {{POST /reviews: {{body: {{{ticket}}}}}}}
      ids: {{ours: {{get: /tickets/$id, expect: {{team: [web]}}}}}}"
    )
}

/// Starts the run `c` under that policy.
fn start_run(world: &World, ticket: &str) -> (Daemon, Container) {
    let daemon = world.daemon();
    set_secret(world, "api", KEY).ok();
    world.policy(&tracker(ticket, ""));
    let mut container = world.container();
    world.attach(&mut container, "c");
    (daemon, container)
}

const LOOKED_UP: &str = "ids: {ticket: ours}";

#[test]
fn a_request_that_needs_a_look_up_outlasts_a_new_secret_or_policy() {
    let world = world();
    let origin = world.serve(443, Protocols::Http1, async |_| {
        Response::new(full(r#"{"team": "web"}"#))
    });
    let (_daemon, mut container) = start_run(&world, LOOKED_UP);

    let new_secret = || _ = set_secret(&world, "other", KEY).ok();
    let new_policy = || {
        world.policy(&tracker(LOOKED_UP, "GET /more"));
        replace_policy(&world);
    };
    for change in [&new_secret as &dyn Fn(), &new_policy] {
        start_slow_post(&mut container, "https://api.test/reviews");
        change();
        finish_slow_post(&mut container, r#"{"ticket": 7}"#);
        assert_eq!(container.ask("wait; cat answer"), r#"{"team": "web"}"#);
        let targets = Vec::from_iter(origin.take().into_iter().map(|seen| seen.target));
        assert_eq!(targets, ["/tickets/7", "/reviews"]);
    }
}

#[test]
fn a_look_up_that_is_under_way_is_left_to_the_new_policy() {
    let world = world();
    let answers = Arc::new(Semaphore::new(0));
    let awaited = answers.clone();
    let origin = world.serve(443, Protocols::Http1, move |_| {
        let awaited = awaited.clone();
        async move {
            drop(awaited.acquire().await);
            Response::new(full(r#"{"team": "db"}"#))
        }
    });
    let (_daemon, mut container) = start_run(&world, LOOKED_UP);

    container.ask(r#"curl -s --json '{"ticket": 7}' https://api.test/reviews > answer &"#);
    let look_up = eventually("the origin is asked", || origin.take().pop());
    assert_eq!(look_up.target, "/tickets/7");
    world.policy(&tracker("any: [ticket]", ""));
    replace_policy(&world);
    answers.add_permits(1);
    assert_eq!(container.ask("wait; cat answer"), r#"{"team": "db"}"#);
    assert_eq!(origin.take_one().target, "/reviews");
}

#[test]
fn a_response_is_cut_when_its_request_comes_to_need_a_look_up() {
    let world = world();
    world.serve(443, Protocols::Http1, async |_| {
        Response::new(streamed(async |mut sender| {
            sender.send_data("begun\n".into()).await.unwrap();
            std::future::pending::<()>().await;
        }))
    });
    let (_daemon, mut container) = start_run(&world, "any: [ticket]");
    let review = r#"--json '{"ticket": 7}' https://api.test/reviews"#;
    start_stream(&mut container, review, "review");
    assert_eq!(world.read("work/review"), "begun\n");

    world.policy(&tracker(LOOKED_UP, ""));
    replace_policy(&world);
    await_cut(&world, "review");
}
