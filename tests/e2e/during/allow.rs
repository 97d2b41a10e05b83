//! `postern allow`.

use postern_testkit::{Finished, KEY, Protocols, Running, World, eventually};
use serde_json::{Value, json};

use super::users::{BOTH_WAYS, User, daemon_with_users};
use crate::world;

const POLICY: &str = "
parameters: {repo: {optional: true}, who: {optional: true, personal: true}}
credentials:
  key: {hosts: [api.test, other.test, both.test], secret: {env: TEST_KEY}, inject: bearer, paths: [/private/**]}
services:
  api: {host: api.test, credential: key, allow: [GET /private], deny: [GET /private/admin]}
  wild: {host: '*.wild.test', allow: [GET /open/**], deny: [GET /open/closed]}
  keyed: {host: both.test, credential: key, allow: [GET /private/a]}
  unkeyed: {host: both.test, allow: [GET /b]}
  hub: {preset: {name: github@2, repo: acme/site}}
  model: {host: model.test, model: {api: anthropic}}";

fn status(shell: &mut Running, curl_arguments: &str) -> String {
    shell.ask(&format!(
        "curl -sg -o /dev/null -w '%{{http_code}}' {curl_arguments}"
    ))
}

fn latest_refusal(world: &World, user: User, id: &str) -> Value {
    let listed = user.postern(world, &["allow", "--run", id, "--json"]).ok();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let refusals = listed[0]["refusals"].as_array().unwrap();
    refusals.last().unwrap().clone()
}

fn allow_latest(world: &World, user: User, id: &str) -> Finished {
    let number = latest_refusal(world, user, id)["number"].to_string();
    user.postern(world, &["allow", &number])
}

#[test]
fn a_name_is_allowed_for_reading_with_no_credential_and_for_this_run_only() {
    let world = world();
    let _dns = world.make_origins_public();
    let origin = world.origin();
    world.policy(POLICY);
    let _daemon = daemon_with_users(&world);
    for user in BOTH_WAYS {
        let mut shell = user.shell(&world, "one", &[]);
        assert_eq!(status(&mut shell, "https://other.test/private/a"), "000");
        let listed = user.postern(&world, &["allow"]).ok();
        assert!(listed.contains("the name other.test"), "{listed}");

        let number = latest_refusal(&world, user, "one")["number"].clone();
        let allowed = allow_latest(&world, user, "one").ok();
        assert!(allowed.contains("GET,HEAD /** on https://other.test:443"));
        assert_eq!(status(&mut shell, "https://other.test/private/a"), "401");
        assert_eq!(origin.take_one().header("authorization"), "");
        assert_eq!(status(&mut shell, "-d x https://other.test/a"), "403");
        assert!(origin.take().is_empty());
        shell.finish().exits(0);

        let name = format!("{user:?}").to_lowercase();
        user.log(&world, "one").find(json!({
            "event": "operator", "action": "allow", "operator": name, "request": number,
            "host": "other.test", "port": 443, "rule": "GET,HEAD /**",
        }));
        let mut next = user.shell(&world, "two", &[]);
        assert_eq!(status(&mut next, "https://other.test/"), "000");
        next.finish().exits(0);
    }
}

#[test]
#[rustfmt::skip]
fn a_request_is_allowed_and_its_neighbours_are_not() {
    let world = world();
    let _dns = world.make_origins_public();
    let origin = world.origin();
    world.origin_on(8080, Protocols::Cleartext);
    world.policy(POLICY);
    let mut shell = User::Root.shell(&world, "one", &["--set", "repo=b"]);
    for (request, shown, neighbours) in [
        ("-X POST https://api.test/private/a", "POST /private/a on https://api.test:443, with the credential `key`",
            &["-X PUT https://api.test/private/a", "-X POST https://api.test/private/a/b"][..]),
        ("'https://api.test/private/**'", "GET /private/%2A%2A on", &["https://api.test/private/x"]),
        ("'https://api.test/private/${repo}'", "%7Brepo%7D on", &["https://api.test/private/b"]),
        ("https://a.wild.test/more", "GET /more on https://a.wild.test:443",
            &["https://b.wild.test/more", "https://a.wild.test/open/closed"]),
        ("http://api.test:8080/a", "GET /a on http://api.test:8080, until", &["http://api.test:8080/b"]),
        ("-x $POSTERN_PROXY http://open.test:8080/a", "GET /a on http://open.test:8080", &["http://open.test:8080/b"]),
    ] {
        assert_eq!(status(&mut shell, request), "403", "{request}");
        let allowed = allow_latest(&world, User::Root, "one").ok();
        assert!(allowed.contains(shown), "{allowed}");
        assert_eq!(status(&mut shell, request), "200", "{request}");
        for neighbour in neighbours {
            assert_eq!(status(&mut shell, neighbour), "403", "{neighbour}");
        }
    }
    assert_eq!(origin.take()[0].header("authorization"), format!("Bearer {KEY}"));
    assert_eq!(status(&mut shell, "https://a.wild.test/open/x"), "200");
}

#[test]
#[rustfmt::skip]
fn what_would_undo_a_guarantee_is_not_allowed() {
    let world = world();
    let _dns = world.make_origins_public();
    let origin = world.origin();
    world.policy(POLICY);
    world.write("config.yaml", world.read("config.yaml") + "denyAddresses: [93.184.216.2]");
    let mut shell = User::Root.shell(&world, "one", &["--set", "who=ann.smith"]);
    for (request, reason) in [
        ("-X PUT https://api.github.com/repos/acme/site/pulls/1/merge", "a preset decides"),
        ("https://api.github.com:8443/", "a preset decides"),
        ("https://api.test/private/admin", "not refused for lack of a rule"),
        ("-X POST https://model.test/other", "not refused for lack of a rule"),
        ("https://api.test/outside", "credential_out_of_bounds"),
        ("https://api.test/private/ann.smith", "no rule can name"),
        ("-x $POSTERN_PROXY http://127.0.0.1:8080/", "may not reach"),
        ("http://93.184.216.2:8080/", "may not reach"),
        ("https://both.test/private/c", "different credentials"),
        ("-x $POSTERN_PROXY http://a.localhost:8080/", "may not reach"),
        ("-x $POSTERN_PROXY -X '*' http://open.test/a", "no rule can name"),
        ("-x $POSTERN_PROXY -X 'GET|PUT' http://open.test/a", "no rule can name"),
        ("-x $POSTERN_PROXY -p http://open.test:22/", "not HTTP"),
    ] {
        status(&mut shell, request);
        allow_latest(&world, User::Root, "one").exits(1).complains(reason);
    }

    // A question for the name `*.test`, which no resolver library would send.
    shell.ask(r"printf '\0\1\1\0\0\1\0\0\0\0\0\0\1*\4test\0\0\1\0\1' >/dev/udp/127.0.0.1/53");
    eventually("it is refused", || shell.stderr().contains("*.test").then_some(()));
    allow_latest(&world, User::Root, "one").exits(1).complains("no rule can name");
    assert!(!shell.stderr().contains("host: *"));

    // A name is allowed before its address is known, and the address table then refuses it.
    status(&mut shell, "https://private.test/");
    allow_latest(&world, User::Root, "one").ok();
    assert_eq!(status(&mut shell, "https://private.test/"), "403");
    allow_latest(&world, User::Root, "one").exits(1).complains("may not reach");
    assert_eq!(origin.connections(), 0);
    assert_eq!(world.log_of("one").count(json!({"action": "allow"})), 1);
}

#[test]
fn a_number_never_comes_to_mean_another_request() {
    let world = world();
    world.policy(POLICY);
    let user = User::Root;
    let mut shell = user.shell(&world, "one", &[]);
    shell.ask("getent hosts wanted.test");
    let wanted = latest_refusal(&world, user, "one")["number"].to_string();
    shell.ask("getent hosts evicted.test");
    let evicted = latest_refusal(&world, user, "one")["number"].to_string();
    shell.ask("for n in $(seq 60); do getent hosts h$n.test; getent hosts wanted.test; done");

    let gone = user.postern(&world, &["allow", &evicted]);
    gone.exits(1).complains("no recent refusal");
    let _second = user.shell(&world, "two", &[]);
    let ambiguous = user.postern(&world, &["allow", &wanted]);
    ambiguous.exits(1).complains("--run");
    let allowed = user.postern(&world, &["allow", &wanted, "--run", "one"]);
    assert!(allowed.ok().contains("https://wanted.test:443"));
}

#[test]
fn only_the_runs_user_may_allow_and_the_rule_outlasts_the_daemon() {
    let world = world();
    let _dns = world.make_origins_public();
    world.origin();
    world.policy(POLICY);
    let daemon = daemon_with_users(&world);
    let mut shell = User::Alice.shell(&world, "one", &[]);
    status(&mut shell, "https://open.test/");
    let number = latest_refusal(&world, User::Alice, "one")["number"].to_string();
    for (user, reason) in [
        (User::Bob, "only the user who started the run"),
        (User::Carol, "lacks the permission"),
        (User::Dave, "no live run"),
    ] {
        assert!(!user.postern(&world, &["allow"]).ok().contains("open.test"));
        let refused = user.postern(&world, &["allow", &number, "--run", "one"]);
        refused.exits(1).complains(reason);
    }
    assert_eq!(status(&mut shell, "https://open.test/"), "000");

    User::Alice.postern(&world, &["allow", &number]).ok();
    drop(daemon);
    let _daemon = world.daemon();
    assert_eq!(status(&mut shell, "https://open.test/"), "200");
}

#[test]
fn not_even_an_admin_widens_a_run_that_holds_its_users_secret() {
    let world = world();
    world.policy(POLICY);
    let _daemon = daemon_with_users(&world);
    let mut shell = User::Alice.shell(&world, "one", &[]);
    status(&mut shell, "https://api.test/private/more");
    let number = latest_refusal(&world, User::Alice, "one")["number"].to_string();
    let refused = User::Erin.postern(&world, &["allow", &number, "--run", "one"]);
    refused
        .exits(1)
        .complains("only the user who started the run");
}
