//! The summary at the end of a run, and `postern audit summary`.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use postern_testkit::{Body, Protocols, Running, World, eventually, finish, full};
use serde_json::{Value, json};

use super::users::{BOTH_WAYS, User, daemon_with_users};
use crate::world;

const POLICY: &str = "
quiet: [telemetry.test]
services:
  forge:
    host: open.test
    git: {acme/site: {push: ['*']}, acme/mute: {push: ['*']}}
    graphql: {path: /graphql, mutation: [createPullRequest]}
    allow: [POST /repos/*/*/pulls, POST /api/v4/projects/*/merge_requests, GET /held]
    approve: [GET /held]
  model: {host: api.test, model: {api: anthropic}}
  hub: {preset: {name: github@2, repo: acme/site}}";

/// Real git behind `/acme/site.git`, and canned answers for the rest.
async fn forge(request: Request<Incoming>, repository: std::path::PathBuf) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let text = String::from_utf8_lossy(&body);
    let json = |status: u16, answer: Value| {
        let response = Response::builder().status(status);
        let response = response.header("content-type", "application/json");
        response.body(full(answer.to_string())).unwrap()
    };
    let created = |url: &str| json!({"data": {"createPullRequest": {"pullRequest": {"url": url}}}});
    match head.uri.path() {
        "/acme/site.git/info/refs" => receive_pack(&repository, None),
        "/acme/site.git/git-receive-pack" => receive_pack(&repository, Some(&body)),
        "/acme/mute.git/info/refs" => receive_pack(&repository, None),
        "/repos/acme/site/pulls" => json(201, json!({"html_url": "https://open.test/a/b/pull/1"})),
        "/repos/acme/gone/pulls" => json(422, json!({"html_url": "https://open.test/a/b/pull/9"})),
        "/api/v4/projects/7/merge_requests" => json(
            201,
            json!({"web_url": "https://open.test/a/b/-/merge_requests/3"}),
        ),
        "/graphql" if text.contains("failing") => json(
            200,
            json!({"data": {"createPullRequest": null}, "errors": [{}]}),
        ),
        "/graphql" if text.contains("forged") => json(200, created("https://other.test/pull/2")),
        "/graphql" => json(200, created("https://open.test/a/b/pull/2")),
        _ => json(
            200,
            json!({"usage": {"input_tokens": 1000, "output_tokens": 200}}),
        ),
    }
}

/// Without a body, it advertises the refs.
fn receive_pack(repository: &std::path::Path, body: Option<&[u8]>) -> Response<Body> {
    let mut git = Command::new("git");
    git.args(["receive-pack", "--stateless-rpc"]);
    let (kind, mut answer) = match body {
        Some(_) => ("result", Vec::new()),
        None => {
            git.arg("--advertise-refs");
            (
                "advertisement",
                b"001f# service=git-receive-pack\n0000".to_vec(),
            )
        }
    };
    git.arg(repository)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut git = git.spawn().unwrap();
    let mut input = git.stdin.take().unwrap();
    input.write_all(body.unwrap_or_default()).unwrap();
    drop(input);
    answer.extend(git.wait_with_output().unwrap().stdout);
    let content_type = format!("application/x-git-receive-pack-{kind}");
    let response = Response::builder().header("content-type", content_type);
    response.body(full(answer)).unwrap()
}

fn world_with_forge() -> World {
    let world = world();
    world.make_origins_public();
    let prices = json!({"m": {"input_cost_per_token": 1e-4, "output_cost_per_token": 1e-3}});
    world.write("prices.json", prices.to_string());
    let config = world.read("config.yaml");
    world.write("config.yaml", config + "priceFile: prices.json\n");
    world.sh("git init -q --bare ../site.git
        git -C ../site.git config receive.hideRefs refs/heads/protected");
    let repository = world.path("site.git");
    world.serve(443, Protocols::Http1, move |request| {
        forge(request, repository.clone())
    });
    world.policy(POLICY);
    world
}

const JOB: &str = r#"
cd /tmp; git init -q site; cd site
git -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m one
git push -q https://open.test/acme/site.git HEAD:refs/heads/$1 HEAD:refs/heads/protected
git push -q https://open.test/acme/mute.git HEAD:refs/heads/lost
post() { curl -s -o /dev/null -H 'content-type: application/json' -d "$2" "https://$1"; }
for path in repos/acme/site/pulls repos/acme/gone/pulls api/v4/projects/7/merge_requests; do
    post open.test/$path '{}'
done
for name in plain failing forged; do
    post open.test/graphql "{\"query\": \"mutation $name {createPullRequest {pullRequest {url}}}\"}"
done
for _ in 1 2; do post api.test/v1/messages '{"model": "m", "max_tokens": 500, "messages": []}'; done
curl -s https://telemetry.test https://docs.test
for n in 1 2 3; do post api.github.com/repos/acme/site/issues/$n/comments '{}'; done
curl -s -X PUT https://raw.githubusercontent.com/acme/site/x
"#;

#[test]
fn it_says_what_the_origin_accepted_and_what_mattered() {
    let world = world_with_forge();
    let _daemon = daemon_with_users(&world);
    for user in BOTH_WAYS {
        let branch = format!("by-{user:?}");
        let mut command = user.run(&world, "one", &[]);
        command.args(["bash", "-c", JOB, "job"]).arg(&branch);
        finish(&mut command).exits(0);

        let later = user.postern(&world, &["audit", "summary", "one"]).ok();
        let lines: Vec<&str> = later.lines().collect();
        assert_eq!(
            lines,
            [
                &format!("pushed {branch} to open.test/acme/site"),
                "open.test/acme/site rejected a push of protected",
                "open.test/acme/mute did not confirm a push of lost",
                "opened the pull request https://open.test/a/b/pull/1",
                "opened the pull request https://open.test/a/b/pull/2",
                "opened a pull request",
                "opened the merge request https://open.test/a/b/-/merge_requests/3",
                "2 model call(s): 2000 tokens in, 400 out, $0.60",
                "refused the name docs.test (host_not_allowed). To allow it: add a service with \
                 `host: docs.test`.",
                "refused POST api.github.com:443/repos/acme/site/issues/1/comments \
                 (request_not_allowed), and 2 more like it. To allow it: set `access: comment` in \
                 `preset` of the service `hub`.",
                "refused PUT raw.githubusercontent.com:443/acme/site/x (request_not_allowed)",
            ]
        );

        let json = user.postern(&world, &["audit", "summary", "one", "--json"]);
        let json: Value = serde_json::from_str(&json.ok()).unwrap();
        let commit = world.sh(&format!("git -C ../site.git rev-parse {branch}"));
        assert_eq!(json["pushes"][0]["commit"], commit);
        user.postern(&world, &["audit", "verify", "one"]).ok();
    }
}

#[test]
fn a_script_under_a_plain_policy_gets_no_summary() {
    let world = world_with_forge();
    let run = world.run("curl -s https://docs.test");
    assert_eq!(run.stderr.lines().count(), 1, "{run}");
}

#[test]
fn a_list_of_changed_files_is_bounded_on_record_and_printed_as_text() {
    let world = world();
    world.policy("");
    let daemon = world.daemon();
    let _shell = User::Root.shell(&world, "one", &["--daemon"]);
    let file = json!({"path": format!("\u{1b}[2J{}", "\u{1}".repeat(4000)), "kind": "hook"});
    let request = json!({"changedFiles": {"files": vec![file; 200]}});
    daemon.call("POST /v1/runs/one/finish", &request);
    let summary = User::Root
        .postern(&world, &["audit", "summary", "one"])
        .ok();
    assert!(summary.contains("190 more") && !summary.contains('\u{1b}'));
}

#[test]
fn notices_stay_off_a_full_screen_and_a_waiting_call_does_not() {
    let world = world_with_forge();
    let _daemon = daemon_with_users(&world);
    world.write(
        "work/full-screen.sh",
        "stty -icanon; curl -s https://docs.test; curl -s https://open.test/held; echo LEAVING",
    );
    for user in BOTH_WAYS {
        let mut run = user.run(&world, "one", &[]);
        run.args(["sh", "full-screen.sh"]);
        let mut terminal = Running::start(&mut user.on_a_terminal(&world, &run));
        let id = eventually("a call waits", || {
            let listed = user.postern(&world, &["approvals", "--json"]).ok();
            let listed: Value = serde_json::from_str(&listed).unwrap();
            listed[0]["id"].as_str().map(String::from)
        });
        let first = terminal.line();
        assert!(first.contains("waits for approval"), "{first}");
        let decision = ["approvals", "approve", &id, "--reason", "seen"];
        user.postern(&world, &decision).ok();

        let shown = terminal.finish().ok();
        let (during, after) = shown.split_once("LEAVING").unwrap();
        assert!(
            during.contains('\u{7}') && !during.contains("docs.test"),
            "{shown}"
        );
        let later = user.postern(&world, &["audit", "summary", "one"]).ok();
        assert!(later.starts_with("refused the name docs.test"), "{later}");
        assert_eq!(after.trim(), format!("postern: {later}"));
    }
}

#[test]
fn a_changed_file_is_told_at_the_end_and_is_on_record_before_the_seal() {
    let world = world();
    world.policy("");
    let _daemon = daemon_with_users(&world);
    let told = "changed .envrc (shell environment): read it before another tool executes it";
    for user in BOTH_WAYS {
        world.sh("rm -f .envrc");
        let mut command = user.run(&world, "one", &[]);
        let run = finish(command.args(["sh", "-c", "echo date > .envrc"])).exits(0);
        assert!(run.stderr.ends_with(&format!("postern: {told}\n")), "{run}");
        let later = user.postern(&world, &["audit", "summary", "one"]);
        assert_eq!(later.ok(), told);
        user.postern(&world, &["audit", "verify", "one"]).ok();
    }

    // The log of a revoked run is sealed already, and the person is told all the same.
    let mut shell = User::Alice.shell(&world, "two", &[]);
    User::Alice.postern(&world, &["revoke", "two"]).ok();
    shell.ask("echo id > .envrc");
    let run = shell.finish();
    run.complains("the run was revoked").complains(told);
}

#[test]
fn a_run_under_a_profile_ends_with_a_summary() {
    let world = world();
    world.write(
        "helper.yaml",
        "version: 1\nprogram: curl\npolicy: {quiet: [telemetry.test]}",
    );
    let _daemon = daemon_with_users(&world);
    let user = world.account(User::Alice as u32);
    let run = user.sh("postern run --id one --profile $WORLD/helper.yaml -- \
         curl -s https://telemetry.test https://docs.test");
    let later = user.sh("postern audit summary one").ok();
    assert!(later.starts_with("refused the name docs.test"), "{later}");
    assert!(
        run.stderr.ends_with(&format!("postern: {later}\n")),
        "{run}"
    );
    assert!(!run.stderr.contains("telemetry.test"), "{run}");
    run.complains("see `postern allow`");
}
