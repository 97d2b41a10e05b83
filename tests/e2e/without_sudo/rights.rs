//! A caller can never read, write or become anything that they could not already.

use std::fs;

use postern_testkit::{Running, finish};
use serde_json::{Value, json};

use super::{ALICE, BOB, RUN, sandbox_cgroups, shell};
use crate::world;

/// A path as Rust's serde writes an `OsString`.
fn os_string(text: &str) -> Value {
    json!({"Unix": text.as_bytes()})
}

#[test]
fn a_forged_request_gets_no_more_than_the_callers_rights() {
    let world = world();
    let mut alice = world.operator(ALICE);
    alice.groups = vec![41_900];
    let _daemon = world.daemon();
    world.sh(
        "cd ..; mkdir -m 700 closed; mkdir closed/open roots; echo hidden > closed/open/file; \
              echo hidden > roots/denied; chown :41900 roots/denied; chmod 604 roots/denied; \
              ln -s closed/open link",
    );
    let path = |name: &str| world.path(name).display().to_string();
    let holder = Running::start(
        world
            .command("sleep")
            .arg("1000")
            .current_dir(path("closed/open")),
    );

    let ask = |script: &str, changes: Value| {
        let mut mounts = json!({
            "working_dir": null, "shares": [], "substitutes": [], "hidden": [], "read_only": [],
            "provided_files": {}, "private_files": {},
        });
        for (key, value) in changes.as_object().unwrap() {
            mounts[key] = value.clone();
        }
        let blueprint = json!({
            "user": {"name": "root", "uid": 0, "gid": 0, "groups": [0], "home": "/root"},
            "mounts": mounts,
            "job": {"Command": [os_string("/bin/sh"), os_string("-c"), os_string(script)]},
        });
        let mut client = alice.command("python3");
        client
            .args(["-c", include_str!("forge_request.py")])
            .arg(path("control.sock.sandboxes"))
            .arg(blueprint.to_string());
        finish(&mut client).ok()
    };
    let writable = |name: &str| json!([{"path": path(name), "writable": true}]);
    let shown = |source: &str, target: &str| json!([{"source": source, "target": target, "writable": true}]);

    assert_eq!(
        ask("/bin/id -u; /bin/id -G", json!({})),
        "41001\n41001 41900"
    );
    let denied = ask(
        &format!(
            "cd {}; /bin/cat denied || /bin/touch new || echo no",
            path("roots")
        ),
        json!({"shares": writable("roots")}),
    );
    assert_eq!(denied, "no");

    let holders_folder = format!("/proc/{}/cwd", holder.pid());
    for changes in [
        json!({"shares": writable("closed/open")}),
        json!({"working_dir": path("closed/open")}),
        json!({"substitutes": shown(&path("closed/open"), "/tmp/x")}),
        json!({"substitutes": shown(&path("link"), "/tmp/x")}),
        json!({"substitutes": shown(&holders_folder, "/tmp/x")}),
        json!({"shares": writable("roots"), "substitutes": shown("/usr", &path("roots/made"))}),
        json!({"shares": writable("roots"), "provided_files": {"a": [path("roots/made")]}}),
        json!({"shares": writable("roots"), "provided_files": {path("roots/made"): []}}),
    ] {
        let answer = ask("echo started", changes.clone());
        assert!(answer.starts_with("refused: "), "{changes}: {answer}");
        assert!(!world.path("roots/made").exists(), "{changes}");
    }
}

#[test]
fn a_caller_with_another_view_of_the_machine_gets_no_sandbox() {
    let world = world();
    world.policy("");
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    for (flag, entry) in [("--mount", "ns/mnt"), ("--net", "ns/net")] {
        let inner = alice.script(&format!("{RUN} true"));
        let mut command = world.command("unshare");
        command
            .arg(flag)
            .arg(inner.get_program())
            .args(inner.get_args())
            .envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        finish(&mut command).exits(125).complains(entry);
    }
}

#[test]
fn a_confined_caller_gets_no_sandbox() {
    let world = world();
    world.policy("");
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    let confined = alice.sh(&format!("setpriv --no-new-privs {RUN} true"));
    confined.exits(125).complains("is confined");
}

#[test]
fn a_user_cannot_be_another_or_touch_anothers_run() {
    let world = world();
    world.policy("");
    let alice = world.operator(ALICE);
    let bob = world.operator(BOB);
    let _daemon = world.daemon();
    for other in ["41002", "0"] {
        alice.sh(&format!("{RUN} --user {other} true")).exits(125);
    }

    let container = world.container();
    let _bobs_run = shell(&bob, "bobs");
    let [cgroup] = sandbox_cgroups().try_into().unwrap();
    let processes = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap();
    for pid in [
        processes.lines().next().unwrap(),
        &container.pid().to_string(),
    ] {
        let attach = format!("postern attach --policy $WORLD/policy.yaml --pid {pid}");
        alice.sh(&attach).exits(1).complains("outside the operator");
    }
    alice.sh("postern revoke bobs").exits(1).complains("no run");
}

#[test]
fn a_run_cannot_ask_for_a_sandbox_even_if_it_is_shown_the_socket() {
    let world = world();
    world.policy("");
    let alice = world.operator(ALICE);
    let _daemon = world.daemon();
    world.sh("mkdir ../other; ln ../control.sock.sandboxes ../other/socket");
    world.write("other/client.py", include_str!("forge_request.py"));
    let answer = alice.sh(&format!(
        "{RUN} --read $WORLD/other python3 $WORLD/other/client.py $WORLD/other/socket '{{}}'"
    ));
    assert!(answer.ok().starts_with("refused: "));
}
