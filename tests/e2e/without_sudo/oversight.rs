//! Stopping a user's run, and checking its log, as somebody else or in a hurry.

use postern_testkit::finish;
use serde_json::json;

use super::{ALICE, BOB, RUN, shell, use_own_key};
use crate::world;

const FETCH: &str = "curl -s https://api.test/private";

#[test]
fn only_root_enters_a_users_workspace_and_only_to_look_and_switch_off() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.operator(ALICE);
    let bob = world.operator(BOB);
    let _daemon = world.daemon();
    let mut run = shell(&alice, "theirs");
    let workspace = format!("user-{ALICE}");
    let as_root =
        |arguments: &[&str]| finish(world.postern(arguments).args(["--workspace", &workspace]));

    for command in ["runs", "revoke theirs"] {
        bob.sh(&format!("postern {command} --workspace {workspace}"))
            .exits(1)
            .complains("only root");
    }
    let refusals = world.sh(&format!(
        "cat ../state/workspaces/user-{BOB}/runs/operators-*/audit.jsonl | grep -c 'only root'"
    ));
    assert_eq!(refusals, "2");
    let own = alice.sh(&format!("postern runs --workspace {workspace}"));
    assert!(own.ok().contains("theirs"));
    assert!(as_root(&["runs"]).ok().contains("theirs"));
    finish(&mut world.postern(&["runs", "--workspace", "misspelt"]))
        .exits(1)
        .complains("has had no run");

    let wider = world.usual_policy("");
    as_root(&["runs", "theirs", "--set-policy", wider.to_str().unwrap()])
        .exits(1)
        .complains("without the permission \"runs.update\"");
    assert_eq!(run.ask(FETCH), "welcome");

    as_root(&["revoke", "theirs"]).ok();
    assert_ne!(run.ask(FETCH), "welcome");
    alice
        .log_of("theirs")
        .find(json!({"event": "end", "action": "revoked", "operator": "root"}));
}

#[test]
fn a_mistake_in_the_configuration_keeps_nobody_from_revoking() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    let mut run = shell(&alice, "live");
    world.configure("limits: {ttl: soon}");

    // A file that was named may be another daemon's, so the default socket is not tried.
    alice.sh("postern revoke live").exits(2).complains("ttl");
    assert_eq!(run.ask(FETCH), "welcome");
    alice
        .sh("postern revoke live --socket $WORLD/control.sock")
        .exits(0)
        .complains("the configuration cannot be used");
    assert_ne!(run.ask(FETCH), "welcome");

    // With no file named, the default one is read, and the default socket is tried.
    let script = "mount -t tmpfs none /etc; mkdir /etc/postern; cp ../config.yaml /etc/postern
        ln -s \"$PWD/../control.sock\" /run/postern/control.sock
        exec /run/bin/postern secret list";
    finish(
        world
            .command("unshare")
            .args(["--mount", "sh", "-ec", script]),
    )
    .exits(0)
    .complains("Trying the daemon at /run/postern/control.sock");
}

#[test]
fn a_copy_of_a_users_log_says_which_workspace_to_name() {
    let world = world();
    world.policy("");
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    alice
        .sh(&format!(
            "{RUN} --id job true; postern audit key > key; postern audit show job --json > copy"
        ))
        .ok();

    let verify = "postern audit verify job --file copy --key key";
    let flag = format!("--workspace user-{ALICE}");
    alice.sh(verify).exits(1).complains(&format!("add {flag}"));
    alice.sh(&format!("{verify} {flag}")).ok();
    alice
        .sh("postern audit verify other --file copy --key key")
        .exits(1)
        .complains("one record on each line");
}
