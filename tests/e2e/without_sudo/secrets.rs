//! The secrets that a caller brings are theirs to aim, and no others are.

use postern_testkit::{KEY, eventually};
use serde_json::json;

use super::{ALICE, RUN, shell, use_own_key};
use crate::world;

fn policy_with(secret: &str) -> String {
    format!(
        "credentials:
  key: {{hosts: [api.test], secret: {secret}, inject: bearer, UPSTREAM}}
services:
  api: {{host: api.test, credential: key, allow: ['GET /**']}}"
    )
}

#[test]
fn a_user_cannot_aim_the_daemons_variables_files_or_store() {
    let world = world();
    let origin = world.origin();
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    world.write("roots-key", KEY);
    world.sh("chmod 600 ../roots-key");
    let fetch = format!("{RUN} curl -s https://api.test/");

    for secret in ["{env: TEST_KEY}", "{file: roots-key}"] {
        world.policy(&policy_with(secret));
        let answer = alice.sh(&fetch).complains("will be refused").ok();
        assert!(answer.contains("credential_unavailable"), "{answer}");
    }
    world.policy(&policy_with("{store: key}"));
    alice.sh(&fetch).exits(125).complains("only an admin");
    assert_eq!(origin.take().len(), 0);
}

#[test]
fn a_users_secret_file_is_hidden_from_the_run_and_read_again_when_it_changes() {
    let world = world();
    world.origin();
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    alice.sh("echo an-older-key-0123456789 > key").ok();
    let file = alice.project.join("key");
    world.policy(&policy_with(&format!("{{file: {}}}", file.display())));

    let mut run = shell(&alice, "rotating");
    let status = "curl -s -o /dev/null -w '%{http_code}' https://api.test/private";
    assert_eq!(run.ask(&format!("cat key; {status}")), "401");
    alice.sh("echo $USERS_KEY > key").ok();
    eventually("the new key is used", || {
        (run.ask(status) == "200").then_some(())
    });
    let renewal = json!({"event": "operator", "action": "renew secrets"});
    assert_eq!(alice.log_of("rotating").count(renewal), 1);
}

#[test]
fn a_callers_secret_is_stored_sealed_for_the_run_alone_and_no_admin_can_aim_it() {
    let world = world();
    use_own_key(&world);
    let hash = world.sh("printf admins-token | sha256sum | cut -d' ' -f1");
    world.configure(&format!(
        "operators:
  root: {{uid: 0, role: admin}}
  admin: {{tokenSha256: '{hash}', role: admin, workspace: user-{ALICE}}}"
    ));
    let alice = world.operator(ALICE);
    let daemon = world.daemon();
    let run = shell(&alice, "mine");
    let state = || world.read(&format!("state/workspaces/user-{ALICE}/runs/mine/run.json"));
    assert!(state().contains("callerSecrets"));
    assert_eq!(world.sh(&format!("grep -rl {KEY} ../state || true")), "");

    let credential =
        json!({"hosts": ["other.test"], "secret": {"caller": "USERS_KEY"}, "inject": "bearer"});
    let service = json!({"host": "other.test", "credential": "key", "allow": ["GET /"]});
    let policy =
        json!({"version": 1, "credentials": {"key": credential}, "services": {"api": service}});
    for (route, body, wanted) in [
        (
            "PUT /v1/runs/mine/policy",
            json!({"policy": policy}),
            "only narrow",
        ),
        (
            "PUT /v1/credentials/key",
            json!({"definition": credential}),
            "caller alone",
        ),
        (
            "PUT /v1/runs/mine/secrets",
            json!({"secrets": {"USERS_KEY": "planted"}}),
            "creator",
        ),
    ] {
        let (status, answer) = daemon.call_as(Some("admins-token"), route, &body);
        assert!(
            status >= 400 && answer.to_string().contains(wanted),
            "{route}: {answer}"
        );
    }

    run.finish().ok();
    assert!(!state().contains("callerSecrets"));
}
