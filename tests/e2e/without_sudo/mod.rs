//! `postern run` for an ordinary user, whose sandbox the daemon starts.

mod oversight;
mod rights;
mod secrets;
mod setup;

use std::{fs, path::PathBuf};

use http::Response;
use nix::sys::signal::Signal;
use postern_testkit::{Account, Protocols, Running, World, eventually, full};
use serde_json::json;

use crate::world;

const ALICE: u32 = 41_001;
const BOB: u32 = 41_002;
/// The start of a command line, for [`Account::sh`].
const RUN: &str = "postern run --policy $WORLD/policy.yaml";

/// `api.test` gets the key in the user's environment.
fn use_own_key(world: &World) {
    world.policy(
        "credentials:
  key: {hosts: [api.test], secret: {env: USERS_KEY}, inject: bearer, UPSTREAM}
services:
  api: {host: api.test, credential: key, allow: ['GET /**']}",
    );
}

/// A run that takes its commands from [`Running::ask`].
fn shell(user: &Account, id: &str) -> Running {
    let mut shell = Running::start(&mut user.script(&format!("exec {RUN} --id {id} bash")));
    assert_eq!(shell.ask("echo ready"), "ready");
    shell
}

/// The cgroups of the sandboxes that the daemon has started for users.
fn sandbox_cgroups() -> Vec<PathBuf> {
    let claims = fs::read_dir("/run/postern/claims").unwrap();
    claims
        .map(|claim| claim.unwrap().path())
        .filter(|claim| claim.join("owner").exists())
        .filter_map(|claim| fs::read_link(claim.join("cgroup")).ok())
        .collect()
}

#[test]
fn an_operator_runs_a_locked_command_as_themselves_with_their_own_key() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();

    let script = "id -u; grep CapEff /proc/self/status; echo made > file; env | grep -c pk-test; \
                  curl -s https://api.test/private; curl -s https://open.test/; exit 7";
    let finished = alice.sh(&format!("{RUN} --id first sh -c '{script}'"));
    let finished = finished.exits(7).complains("open.test");
    assert_eq!(
        finished.stdout,
        "41001\nCapEff:\t0000000000000000\n0\nwelcome\n"
    );
    assert_eq!(alice.sh("stat -c %u file").ok(), "41001");
    alice
        .log_of("first")
        .find(json!({"event": "end", "action": "finished", "detail": "exit status 7"}));
    assert_eq!(sandbox_cgroups(), [] as [PathBuf; 0]);
}

#[test]
fn a_user_whom_the_daemon_does_not_know_is_told_what_to_do() {
    let world = world();
    world.policy("");
    let stranger = world.account(BOB);
    let is_told = || {
        let finished = stranger.sh(&format!("{RUN} touch ran"));
        finished.exits(125).complains("sudo postern setup");
        assert!(!stranger.project.join("ran").exists());
    };
    is_told();
    world.operator(ALICE);
    let _daemon = world.daemon();
    is_told();
}

#[test]
fn a_run_outlasts_the_daemon_and_not_its_caller() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.operator(ALICE);
    let daemon = world.daemon();
    let mut run = shell(&alice, "long");

    daemon.process.signal(Signal::SIGKILL);
    daemon.process.finish();
    let _daemon = world.daemon();
    assert_eq!(run.ask("curl -s https://api.test/private"), "welcome");

    let [cgroup] = sandbox_cgroups().try_into().unwrap();
    run.signal(Signal::SIGKILL);
    eventually("the sandbox is removed", || {
        (!cgroup.exists() && sandbox_cgroups().is_empty()).then_some(())
    });
}

#[test]
fn the_command_has_its_callers_cgroup_limits_and_umask() {
    let world = world();
    world.policy("");
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    let cgroup = world.cgroup();
    let mut outside = Running::start(&mut alice.command("bash"));
    fs::write(cgroup.0.join("cgroup.procs"), outside.pid().to_string()).unwrap();

    let policy = world.path("policy.yaml");
    let seen = outside.ask(&format!(
        "ulimit -n 321; umask 027; nice -n 19 postern run --policy {} \
         sh -c 'ulimit -Hn; umask; nice; grep ^0:: /proc/self/cgroup'",
        policy.display()
    ));
    let (limits, place) = seen.split_once("\n0::").unwrap();
    assert_eq!(limits, "321\n0027\n19");
    let name = cgroup.0.file_name().unwrap().to_str().unwrap();
    assert!(place.contains(&format!("/{name}/postern-")), "{place}");
}

#[test]
fn a_user_replays_their_own_run_and_is_told_what_needs_sudo() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    alice
        .sh(&format!("{RUN} --id past curl -s https://api.test/"))
        .ok();
    world.policy("");
    let replay = alice.sh("postern explain --policy $WORLD/policy.yaml --replay past");
    assert!(replay.exits(1).stdout.contains("api.test"));

    assert!(
        alice
            .sh("postern doctor")
            .exits(1)
            .stdout
            .contains("use sudo")
    );
    let learning = alice.sh("postern learn true").exits(125);
    assert!(!learning.complains("needs sudo").stderr.contains("LEARNING"));
}

#[test]
fn the_summary_tells_of_a_wrong_key_and_of_what_was_allowed_meanwhile() {
    let world = world();
    world.serve(443, Protocols::Http1, async |_| {
        Response::builder().status(401).body(full("{}")).unwrap()
    });
    world.policy(
        "credentials:
  key: {hosts: [api.test], secret: {env: USERS_KEY}, inject: bearer, UPSTREAM}
services:
  model: {host: api.test, credential: key, preset: {name: anthropic@2}}",
    );
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    let mut run = shell(&alice, "told");
    run.ask(r#"curl -s https://api.test/v1/messages -d '{"model": "m", "messages": []}'"#);
    run.ask("curl -s https://docs.test/");
    let refusal = json!({"event": "dns", "host": "docs.test"});
    let number = alice.log_of("told").find(refusal)["id"].clone();
    alice.sh(&format!("postern allow {number}")).ok();
    run.finish().ok();

    let summary = alice.sh("postern audit summary told").ok();
    for words in [
        "refused the key or login for 1 of them",
        "until `postern allow`",
    ] {
        assert!(summary.contains(words), "no {words} in {summary}");
    }
}
