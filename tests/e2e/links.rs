//! Links that an origin gave, and fields that are hidden from a run.

use std::time::Duration;

use http::Response;
use nix::sys::signal::Signal;
use postern_testkit::{KEY, Origin, Protocols, World, eventually, finish, full, streamed};
use serde_json::json;

use crate::{
    operators::credential,
    pipeline::replace_policy,
    runs::{await_cut, start_stream},
    secrets::set_secret,
    world,
};

/// An origin that redirects `/to/…?URL` to that URL, names it as the next page of `/list?URL` and
/// as the tarball of `/package?URL`, and answers anything else with a token.
fn start(world: &World) -> Origin {
    world.make_origins_public();
    world.policy(
        "credentials:
  key: {hosts: [api.test], secret: {env: TEST_KEY}, inject: bearer}
services:
  api:
    host: api.test
    credential: key
    allow: [GET /to/*, GET /list, GET /package]
    deny: [GET /denied]
    links: {redirect: [GET /to/listed], page: [GET /list], npm: [GET /package]}
    hide: {GET /list: [token]}
  inner: {host: private-api.wild.test, allow: [GET /health], UPSTREAM}
  files: {host: private-files.wild.test, UPSTREAM}
tools:
  list: {service: api, prefetch: true, request: {method: GET, path: /list}}",
    );
    world.serve(443, Protocols::Http1, |request| async move {
        let link = request.uri().query().unwrap_or_default();
        let response = match request.uri().path() {
            path if path.starts_with("/to/") => {
                Response::builder().status(302).header("location", link)
            }
            "/list" => Response::builder().header("link", format!(r#"<{link}>; rel="next""#)),
            "/package" => {
                return Response::new(full(json!({"dist": {"tarball": link}}).to_string()));
            }
            _ => Response::builder(),
        };
        response.body(full(r#"{"token": "t0ken"}"#)).unwrap()
    })
}

/// Defines `get`, which prints the status of the last response, or 000 for none.
const GET: &str = r#"get() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }"#;

#[test]
#[rustfmt::skip]
fn a_link_opens_exactly_its_url_and_takes_no_credential_to_another_host() {
    let world = world();
    let origin = start(&world);
    let give = "curl -s -o /dev/null 'https://api.test/to/listed?https://other.test/file?sig=1'";
    // Each row is a new run, and says what the origin gets after its first request.
    for (script, statuses, received) in [
        ("GIVE; get 'https://other.test/file?sig=1'", "200", "/file?sig=1 "),
        ("get https://api.test/to/listed; get 'https://other.test/file?sig=1'", "302 000", ""),
        ("GIVE; get 'https://other.test/file?sig=1&data'; get https://other.test/file", "403 403", ""),
        ("GIVE; get -X DELETE 'https://other.test/file?sig=1'", "403", ""),
        ("GIVE; get -X GET -d data 'https://other.test/file?sig=1'", "403", ""),
        ("get -L 'https://api.test/to/unlisted?https://other.test/file'", "302", ""),
        ("get -L 'https://api.test/to/listed?http://other.test/file'", "302", ""),
        ("get -L 'https://api.test/to/listed?https://private.wild.test/file'", "403", ""),
        ("get -L 'https://api.test/to/listed?https://private-api.wild.test/admin'", "403", ""),
        ("get -L 'https://api.test/to/listed?https://private-files.wild.test/file'", "200", "/file "),
        ("get -L 'https://api.test/to/listed?/denied'", "403", ""),
        ("get -L 'https://api.test/to/listed?/own'", "200", "/own Bearer KEY"),
        ("get 'https://api.test/list?https://other.test/2'; get https://other.test/2", "200 000", ""),
        // A package's publisher cannot send the credential to anything but a file.
        ("get 'https://api.test/package?/a.tgz'; get https://api.test/a.tgz", "200 200", "/a.tgz Bearer KEY"),
        ("get 'https://api.test/package?/me'; get https://api.test/me", "200 403", ""),
        // Another host cannot send the credential to a path of its choice.
        ("get -L 'https://api.test/to/listed?https://other.test/to/x?https://api.test/me'", "200",
            "/to/x?https://api.test/me , /me "),
    ] {
        let finished = world.run(&format!("{GET}\n{}; true", script.replace("GIVE", give)));
        assert_eq!(finished.ok().trim(), statuses, "{script}");
        let seen: Vec<String> = origin.take().iter().skip(1)
            .map(|seen| format!("{} {}", seen.target, seen.header("authorization")))
            .collect();
        assert_eq!(seen.join(", "), received.replace("KEY", KEY), "{script}");
    }
}

#[test]
fn a_hidden_field_is_null_on_every_page_however_it_is_asked_for() {
    let world = world();
    let origin = start(&world);
    let script = "curl -s -H 'X-Outside-Url: https://other.test' --compressed -r 2-20 'https://api.test/list?/page-2'; curl -s https://api.test/page-2";
    assert_eq!(world.run(script).ok(), r#"{"token":null}{"token":null}"#);
    let first = &origin.take()[0];
    assert_eq!(first.header("range"), "");
    assert_eq!(first.header("x-outside-url"), "");
    assert_eq!(first.header("accept-encoding"), "identity");
    world
        .log()
        .find(json!({"path": "/page-2", "rule": "link from api"}));

    let context = world.run("curl -s http://postern.internal/context").ok();
    assert!(context.contains(r#""token":null"#), "{context}");

    let replay = ["explain", "--policy", "../policy.yaml", "--replay", "r1"];
    let report = finish(&mut world.postern(&replay)).ok();
    assert!(
        report.contains("0 changed") && report.contains("1 not judged"),
        "{report}"
    );
}

#[test]
fn replacing_the_policy_ends_its_links() {
    let world = world();
    let origin = start(&world);
    let services = |allow: &[&str]| json!({"api": {"host": "api.test", "allow": allow, "links": {"redirect": ["GET /to/*"]}}});
    world.policy(&format!("services: {}", services(&["GET /to/*"])));
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    container.ask("curl -sL 'https://api.test/to/listed?/own'");
    assert_eq!(origin.take()[1].target, "/own");

    let policy = json!({"version": 1, "services": services(&["GET /to/*", "GET /list"])});
    daemon.call("PUT /v1/runs/c/policy", &json!({"policy": policy}));
    let answer = container.ask("curl -s https://api.test/own");
    assert!(answer.contains("request_not_allowed"), "{answer}");
    assert!(origin.take().is_empty());
}

#[test]
fn a_download_through_a_link_lasts_while_its_terms_its_secret_and_its_address_do() {
    let world = world();
    world.serve(443, Protocols::Http1, async |request| {
        if request.uri().path() == "/to" {
            let redirect = Response::builder().status(302).header("location", "/file");
            return redirect.body(full("")).unwrap();
        }
        Response::new(streamed(async |mut sender| {
            while sender.send_data("more\n".into()).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }))
    });
    let daemon = world.daemon();
    let mut shared = credential(&world, "api.test");
    let write_policy = |allow: &str| {
        world.policy(&format!(
            "services: {{api: {{host: api.test, credential: key, allow: [{allow}], links: {{redirect: [GET /to]}}}}}}"
        ))
    };
    set_secret(&world, "api", KEY).ok();
    daemon.call("PUT /v1/credentials/key", &shared);
    write_policy("GET /to");
    let mut container = world.container();
    world.attach(&mut container, "c");
    let mut download = |name| start_stream(&mut container, "-L https://api.test/to", name);

    download("terms");
    assert_eq!(daemon.metric("postern_streams"), 1.0);
    replace_policy(&world);
    set_secret(&world, "api", "a-rotated-made-up-key-0123456789").ok();
    let length = world.read("work/terms").len();
    eventually("the download goes on", || {
        (world.read("work/terms").len() > length + 50).then_some(())
    });
    write_policy("GET /to, GET /other");
    replace_policy(&world);
    await_cut(&world, "terms");

    download("paths");
    shared["definition"]["paths"] = json!(["/to", "/file"]);
    daemon.call("PUT /v1/credentials/key", &shared);
    await_cut(&world, "paths");

    download("secret");
    daemon.call("DELETE /v1/secrets/api", &json!({}));
    await_cut(&world, "secret");
    set_secret(&world, "api", KEY).ok();

    download("limits");
    world.configure("limits: {responseBytes: 1000000}");
    daemon.process.signal(Signal::SIGHUP);
    await_cut(&world, "limits");

    download("address");
    world.configure("limits: {responseBytes: 1000000}\ndenyAddresses: [127.0.0.1]");
    daemon.process.signal(Signal::SIGHUP);
    await_cut(&world, "address");
}
