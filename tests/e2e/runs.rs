//! A run's life under the daemon.

use postern_testkit::{Container, KEY, Running, World, eventually, finish};
use serde_json::{Value, json};

use crate::world;

/// Starts a stream in the background, and waits until it flows. `NAME.status` appears when it ends.
pub fn start_stream(shell: &mut Running, curl_arguments: &str, name: &str) {
    shell.ask(&format!(
        "(curl -sN {curl_arguments} > {name}; echo $? > {name}.status) & until [ -s {name} ]; do sleep .02; done"
    ));
}

/// The same, from the usual origin.
pub fn start_drip(shell: &mut Running, host: &str, name: &str) {
    start_stream(shell, &format!("https://{host}/drip/{name}"), name);
}

pub fn await_cut(world: &World, name: &str) {
    let status = || {
        std::fs::read_to_string(world.path(&format!("work/{name}.status")))
            .ok()
            .filter(|it| !it.is_empty())
    };
    assert_ne!(eventually("the stream is cut", status), "0\n");
}

pub fn creation(world: &World, id: &str, pid: i32) -> Value {
    json!({"id": id, "pid": pid, "policy": world.read("policy.yaml"), "folder": world.path("")})
}

#[test]
fn creation_is_idempotent_by_id() {
    let world = world();
    world.usual_policy("");
    let daemon = world.daemon();
    let one = world.container();
    let other = world.container();
    let created = daemon.call("POST /v1/runs", &creation(&world, "a", one.pid()));
    assert_eq!(
        daemon.call("POST /v1/runs", &creation(&world, "a", one.pid())),
        created
    );
    assert_eq!(daemon.call("GET /v1/runs/a", &Value::Null), created);
    assert!(
        created["state"] == "active"
            && created["operator"] == "root"
            && !created.to_string().contains(KEY)
    );

    let status = |route, body: Value| daemon.call_as(None, route, &body).0;
    assert_eq!(
        status("POST /v1/runs", creation(&world, "a", other.pid())),
        409
    );
    assert_eq!(
        status("POST /v1/runs", creation(&world, "b", one.pid())),
        409
    );
    assert_eq!(
        status("POST /v1/runs", creation(&world, "../b", other.pid())),
        400
    );
    assert_eq!(status("GET /v1/runs/b", Value::Null), 404);
    let (_, refused) = daemon.call_as(
        None,
        "POST /v1/runs",
        &json!({"pid": other.pid(), "policy": {"version": 1, "servces": {}}}),
    );
    assert_eq!(refused["mistakes"][0]["remedy"], "did you mean `services`?");

    let listed = finish(&mut world.postern(&["runs"])).ok();
    assert!(
        listed.lines().count() == 2 && listed.contains("\na   active"),
        "{listed}"
    );
    assert_eq!(
        daemon.call("GET /v1/openapi.json", &Value::Null)["openapi"],
        "3.1.0"
    );
}

#[test]
fn revoking_cuts_streams_and_the_run_stays_locked_until_its_cgroup_is_gone() {
    let world = world();
    let origin = world.origin();
    world.usual_policy("");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    assert_eq!(container.ask("curl -s https://api.test/private"), "welcome");
    start_drip(&mut container, "api.test", "flowing");
    // This reader stalls, with every buffer on the way full.
    container.ask("curl -s --http1.1 https://open.test/stream/1000000000 | sleep 100 &");
    eventually("both flow", || {
        (daemon.metric("postern_streams") == 2.0).then_some(())
    });

    finish(&mut world.postern(&["revoke", "c", "--reason", "test"])).ok();
    let log = world.log_of("c");
    assert_eq!(
        log.count(json!({"event": "outcome", "code": "run_ended"})),
        2,
        "both are cut when the call returns"
    );
    log.find(json!({"event": "end", "action": "revoked", "operator": "root", "detail": "test"}));
    finish(&mut world.postern(&["audit", "verify", "c"])).ok();
    await_cut(&world, "flowing");
    origin.take();
    assert!(
        container
            .ask("(echo > /dev/tcp/198.18.0.2/443) 2>&1")
            .contains("not permitted")
    );
    assert_eq!(
        (
            daemon.metric("postern_lock_map_entries"),
            origin.take().len()
        ),
        (1.0, 0)
    );
    finish(&mut world.postern(&["revoke", "c"])).ok();
    world
        .try_attach(container.pid(), "again")
        .exits(1)
        .complains("already locked");

    drop(container);
    eventually("the lock is lifted", || {
        (daemon.call("GET /v1/runs", &Value::Null) == json!([])).then_some(())
    });
    let all = daemon.call("GET /v1/runs?all=true", &Value::Null);
    assert!(
        all[0]["ending"]["cause"] == "revoked" && all[0]["locked"] == false,
        "{all}"
    );
}

#[test]
fn narrowing_cuts_only_the_streams_that_it_no_longer_allows() {
    let world = world();
    world.origin();
    world.usual_policy("");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    start_drip(&mut container, "api.test", "kept");
    start_drip(&mut container, "api.test", "denied");
    let replace = || finish(&mut world.postern(&["runs", "c", "--set-policy", "../policy.yaml"]));

    world.usual_policy("    deny: [GTE /typo]");
    replace().exits(2).complains("policy.yaml:10:");
    world.usual_policy("    deny: [GET /drip/denied]");
    replace().ok();
    await_cut(&world, "denied");
    assert!(
        container
            .ask("curl -s https://api.test/drip/denied")
            .contains("request_denied")
    );
    assert_eq!(daemon.metric("postern_streams"), 1.0);
    world.log_of("c").find(json!({"code": "scope_narrowed"}));
    world
        .log_of("c")
        .find(json!({"event": "operator", "action": "replace policy", "operator": "root"}));

    world.usual_policy("    limits: {responseBytes: 10}");
    replace().ok();
    await_cut(&world, "kept");
}

#[test]
fn a_run_ends_at_its_time_to_live_or_with_its_cgroup_but_not_between_restarts() {
    let world = world();
    world.origin();
    world.usual_policy("limits: {ttl: 1s}");
    let daemon = world.daemon();
    let brief = world.container();
    let mut container = world.container();
    let cause = |id: &str| {
        daemon.call(&format!("GET /v1/runs/{id}"), &Value::Null)["ending"]["cause"]
            .as_str()
            .map(str::to_owned)
    };
    daemon.call("POST /v1/runs", &creation(&world, "brief", brief.pid()));
    world.usual_policy("");
    world.attach(&mut container, "c");
    let Container { shell, cgroup } = container;
    shell.finish();
    assert_eq!(eventually("it expires", || cause("brief")), "expired");

    // Restarted in a new network namespace, first with a capability that the lock cannot hold.
    let fetch = format!(
        "curl -s --cacert {} https://api.test/private",
        world.path("trust/c/ca.pem").display()
    );
    let mut unfit = world.shell_in(&cgroup, "--bounding-set -all,+net_raw");
    eventually("it is held", || {
        daemon.call("GET /v1/runs/c", &Value::Null)["problem"]
            .as_str()?
            .contains("CAP_NET_RAW")
            .then_some(())
    });
    assert_eq!(unfit.ask(&fetch), "");
    unfit.finish();
    let mut restarted = world.shell_in(&cgroup, Container::UNPRIVILEGED);
    eventually("it is served again", || {
        (restarted.ask(&fetch) == "welcome").then_some(())
    });

    drop((restarted, cgroup));
    assert_eq!(eventually("it ends", || cause("c")), "removed");
    eventually("its log is sealed", || {
        (finish(&mut world.postern(&["audit", "verify", "c"])).status == 0).then_some(())
    });
}

#[test]
fn run_goes_through_the_daemon_with_its_stored_secret() {
    let world = world();
    world.origin();
    let _daemon = world.daemon();
    crate::secrets::set_secret(&world, "api", KEY).ok();
    crate::secrets::stored_policy(&world);
    let script = "curl -s https://api.test/private; curl -s https://other.test/; ls ../control.sock 2>&-; exit 5";
    let run = finish(world.run_with(&["--daemon"]).args(["sh", "-c", script]))
        .exits(5)
        .complains("host: other.test");
    assert_eq!(run.stdout, "welcome\n");
    assert_eq!(
        world.log().find(json!({"event": "start"}))["about"]["operator"],
        "root"
    );
    finish(&mut world.postern(&["audit", "verify", "r1"])).ok();
}

#[test]
fn look_ups_through_a_search_list_raise_no_alarm() {
    let world = world();
    world.origin();
    world.usual_policy("  wide: {host: '*.cluster.test'}");
    let _daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    assert_eq!(
        container.ask("RES_OPTIONS=ndots:5 curl -s https://api.test/private"),
        "welcome"
    );
    let log = world.log_of("c");
    log.find(json!({"event": "dns", "decision": "ignored", "host": "api.test.cluster.test"}));
    assert_eq!(log.count(json!({"decision": "refused"})), 0);
}
