//! An operator who cannot read the state folder.

use std::{fs, io::Write};

use postern_testkit::{eventually, finish};
use serde_json::Value;

use super::users::{User, daemon_with_users};
use crate::world;

#[test]
fn a_member_reads_and_verifies_the_logs_of_the_own_workspace_only() {
    let world = world();
    world.policy("");
    let daemon = daemon_with_users(&world);
    let alice = |arguments: &str| {
        let arguments: Vec<&str> = arguments.split(' ').collect();
        User::Alice.postern(&world, &arguments)
    };
    for (user, id) in [(User::Alice, "mine"), (User::Root, "roots")] {
        finish(user.run(&world, id, &[]).args(["curl", "https://a.test"])).exits(6);
    }

    let listed = alice("audit list").ok();
    assert!(listed.contains("mine") && !listed.contains("roots"));
    assert!(alice("audit show mine --refused").ok().contains("a.test"));
    assert!(alice("audit show mine --follow").ok().contains("seal"));
    assert!(alice("audit summary mine").ok().contains("a.test"));
    assert!(alice("audit verify mine").ok().starts_with("sealed"));
    assert!(
        alice("audit report mine")
            .ok()
            .contains("sealed and intact")
    );

    alice("audit show roots").exits(2).complains("no log");
    let elsewhere = alice("audit show roots --workspace default");
    elsewhere.exits(2).complains("only the workspace `team`");
    let stranger = User::Dave.postern(&world, &["audit", "show", "mine"]);
    stranger.exits(2).complains("no log");

    // The daemon gives the bytes as they are, down to a last line that has no end.
    let log = world.path("state/workspaces/team/runs/mine/audit.jsonl");
    let mut file = fs::OpenOptions::new().append(true).open(log).unwrap();
    file.write_all(b"{").unwrap();
    alice("audit verify mine").exits(1);

    drop(daemon);
    let away = alice("audit list").exits(2);
    away.complains("sudo").complains("cannot reach the daemon");
}

#[test]
fn a_member_decides_a_call_of_the_own_run() {
    let world = world();
    let _dns = world.make_origins_public();
    world.origin();
    world.policy("services: {open: {host: open.test, allow: [GET /], approve: [GET /]}}");
    let _daemon = daemon_with_users(&world);
    let mut shell = User::Alice.shell(&world, "one", &[]);
    shell.write("curl -s https://open.test/\n");
    let id = eventually("a call waits", || {
        let listed = User::Alice.postern(&world, &["approvals", "--json"]).ok();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        listed[0]["id"].as_str().map(String::from)
    });
    let arguments = ["approvals", "approve", &id, "--reason", "mine"];
    User::Dave.postern(&world, &arguments).exits(1);
    User::Alice.postern(&world, &arguments).ok();
    assert_eq!(shell.line(), "ok");
}
