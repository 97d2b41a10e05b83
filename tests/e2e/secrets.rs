//! The encrypted store.

use postern_testkit::{Finished, KEY, Running, World, eventually, finish};
use serde_json::{Value, json};

use crate::world;

pub fn set_secret(world: &World, name: &str, value: &str) -> Finished {
    let mut command = Running::start(&mut world.postern(&["secret", "set", name]));
    command.write(&format!("{value}\n"));
    command.finish()
}

pub fn stored_policy(world: &World) {
    world.policy(
        "credentials: {key: {hosts: [api.test], secret: {store: api}, inject: bearer, UPSTREAM}}
services: {api: {host: api.test, credential: key, allow: ['* /**']}}",
    );
}

#[test]
fn a_value_goes_in_and_never_comes_back() {
    let world = world();
    let daemon = world.daemon();
    set_secret(&world, "api", KEY).ok();
    let listed = daemon.call("GET /v1/secrets", &Value::Null);
    assert_eq!(
        (
            &listed[0]["name"],
            &listed[0]["value"],
            &listed[0]["updatedBy"]
        ),
        (&json!("api"), &json!("********"), &json!("root"))
    );
    for (value, why) in [("********", "mask"), ("short", "short"), ("", "empty")] {
        set_secret(&world, "api", value).exits(2).complains(why);
    }
    let (status, wrong_type) = daemon.call_as(None, "PUT /v1/secrets/api", &json!(KEY));
    assert!(
        status == 400 && !wrong_type.to_string().contains(KEY),
        "{wrong_type}"
    );
    let hex: String = KEY.bytes().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(
        world.sh(&format!(
            "grep -rl -e {KEY} -e {hex} ../state ../keys || true"
        )),
        ""
    );
    assert_eq!(
        world.sh(
            "stat -c %a ../keys/master.key ../state ../state/secrets/default/api ../state/audit.key"
        ),
        "600\n700\n600\n600"
    );

    finish(&mut world.postern(&["secret", "rm", "api"])).ok();
    finish(&mut world.postern(&["secret", "rm", "api"]))
        .exits(1)
        .complains("no secret");
    assert_eq!(finish(&mut world.postern(&["secret", "list"])).ok(), "");
}

#[test]
fn a_token_pasted_as_a_name_is_refused_and_kept_nowhere() {
    const TOKEN: &str = "ghp_MadeUp0MadeUp0MadeUp0";
    let world = world();
    let definition = json!({"hosts": ["api.test"], "secret": {"env": TOKEN}, "inject": "bearer"});
    world.policy(&format!("credentials: {{key: {definition}}}"));
    let daemon = world.daemon();

    let checked = finish(&mut world.postern(&["check", "../policy.yaml"])).exits(2);
    let run = world.run("true").exits(2);
    let request = json!({"definition": definition});
    let (status, problem) = daemon.call_as(None, "PUT /v1/credentials/key", &request);
    assert_eq!(status, 400);
    let stored = set_secret(&world, TOKEN, KEY).exits(2);
    let removed = finish(&mut world.postern(&["secret", "rm", TOKEN])).exits(1);
    removed.complains("there is no secret `********`");
    let valid = json!({"definition": {"hosts": ["api.test"], "secret": {"store": "api"}, "inject": "bearer"}});
    for (method, body, expected) in [("PUT", valid, 400), ("DELETE", json!({}), 404)] {
        let route = format!("{method} /v1/credentials/{TOKEN}");
        assert_eq!(daemon.call_as(None, &route, &body).0, expected);
    }
    for message in [
        checked.stderr,
        run.stderr,
        problem.to_string(),
        stored.stderr,
    ] {
        assert!(message.contains("the secret itself"), "{message}");
        assert!(!message.contains(TOKEN), "{message}");
    }
    assert_eq!(world.sh(&format!("grep -rl {TOKEN} ../state || true")), "");
}

#[test]
fn a_rotated_secret_takes_effect_in_a_live_run_and_the_old_one_stays_masked() {
    let world = world();
    let origin = world.origin();
    stored_policy(&world);
    let _daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    assert!(
        container
            .ask("curl -s https://api.test/")
            .contains("credential_unavailable")
    );
    for secret in ["the-first-secret", "the-second-secret"] {
        set_secret(&world, "api", secret).ok();
        assert_eq!(
            container.ask("curl -s -d the-first-secret https://api.test/mirror"),
            "*".repeat(16)
        );
        assert_eq!(
            origin.take_one().header("authorization"),
            format!("Bearer {secret}")
        );
    }
    crate::runs::start_drip(&mut container, "api.test", "flowing");
    finish(&mut world.postern(&["secret", "rm", "api"])).ok();
    crate::runs::await_cut(&world, "flowing");

    world.write("token", "an-early-secret");
    world.policy(
        &world
            .read("policy.yaml")
            .replace("version: 1", "")
            .replace("store: api", "file: token"),
    );
    finish(&mut world.postern(&["runs", "c", "--set-policy", "../policy.yaml"])).ok();
    world.write("token", KEY);
    eventually("the file is read again", || {
        (container.ask("curl -s https://api.test/private") == "welcome").then_some(())
    });
}

#[test]
fn the_master_key_rotates_and_what_cannot_be_decrypted_is_refused_and_kept() {
    let world = world();
    let origin = world.origin();
    stored_policy(&world);
    let daemon = world.daemon();
    let mut container = world.container();
    set_secret(&world, "api", KEY).ok();
    world.attach(&mut container, "c");
    let old_key = world.read("keys/master.key");
    let old_secret = world.read("state/secrets/default/api");
    assert!(!world.read("state/runs/c/run.json").contains("PRIVATE"));
    finish(&mut world.postern(&["secret", "rotate-key"])).ok();
    let new_key = world.read("keys/master.key");
    let new_secret = world.read("state/secrets/default/api");
    assert!(new_key.len() == old_key.len() && new_key != old_key);
    drop(daemon);

    // With the wrong master key, not even the run's CA opens.
    world.write("keys/master.key", &old_key);
    let daemon = world.daemon();
    assert_eq!(daemon.call("GET /v1/runs/c", &Value::Null)["state"], "held");
    world.write("keys/master.key", &new_key);
    eventually("it is served again", || {
        (container.ask("curl -s https://api.test/private") == "welcome").then_some(())
    });

    world.write("state/secrets/default/api", &old_secret);
    world.write("state/secrets/default/moved", &new_secret);
    eventually("it is refused", || {
        container
            .ask("curl -s https://api.test/")
            .contains("credential_unavailable")
            .then_some(())
    });
    assert_eq!(
        finish(&mut world.postern(&["secret", "list"]))
            .ok()
            .matches("CANNOT BE DECRYPTED")
            .count(),
        2
    );
    finish(&mut world.postern(&["secret", "rotate-key"]))
        .exits(1)
        .complains("2 item(s)");
    assert_eq!(world.read("state/secrets/default/api"), old_secret);
    assert!(
        origin
            .take()
            .iter()
            .all(|seen| seen.header("authorization") == format!("Bearer {KEY}"))
    );
}
