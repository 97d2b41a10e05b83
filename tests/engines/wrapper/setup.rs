//! `postern setup docker` and `postern setup podman` change nothing unseen, and lose nothing.

use std::fs;

use postern_testkit::{Running, finish};
use serde_json::{Value, json};

use super::{
    engine::{Engine, Kind},
    under_each_engine,
};
use crate::world;

under_each_engine!(setup_shows_its_changes_and_makes_them_only_when_told_to);
fn setup_shows_its_changes_and_makes_them_only_when_told_to(kind: Kind) {
    let world = world();
    let _daemon = world.daemon();
    let engine = Engine::start(&world, kind);
    let answer = |text: &str| {
        let mut setup = Running::start(&mut engine.setup(&world));
        setup.write(text);
        setup.finish()
    };
    let files = || {
        world.sh(&format!(
            "cd ..; find policies runtimes {}/etc -type f -exec cksum {{}} + 2>&- || true",
            engine.name()
        ))
    };
    let before = files();

    for text in ["", "n\n", "\n"] {
        let declined = answer(text).exits(1).complains("nothing was changed");
        let engines_change = match kind {
            Kind::Docker => r#"+ "runtimes": {"postern": {"path":"#,
            Kind::Podman => r#"+ "postern" = ["#,
        };
        for shown in [engines_change, "+ exec '", "policies/default.yaml"] {
            assert!(declined.stdout.contains(shown), "no {shown} in {declined}");
        }
        assert_eq!(files(), before);
    }

    answer("y\n").ok();
    assert!(answer("").ok().contains("is set up already"));
    engine.register(&world, "postern", &[]);
    let fetched = engine.run("", "curl -s http://192.0.2.1/").ok();
    assert!(fetched.contains("host_not_allowed"), "{fetched}");
}

#[test]
fn setup_keeps_dockers_other_settings_however_their_file_was_saved() {
    let world = world();
    let _daemon = world.daemon();
    let engine = Engine::start(&world, Kind::Podman);
    let setup = |flags: &[&str]| {
        let mut command = engine.program(&world.binary);
        finish(
            command
                .args(["setup", "docker", "--yes", "--file", "link.json"])
                .args(flags),
        )
    };
    world.sh("touch daemon.json; chmod 600 daemon.json; ln -s daemon.json link.json");
    let postern = json!({"path": world.path("runtimes/postern")});

    let settings = "{\r\n\t\"proxies\": {\"http-proxy\": \"http://me:password@proxy\"},\r\n\t\"runtimes\": {\"other\": {\"path\": \"/é\"}}\r\n}";
    let mut kept: Value = serde_json::from_str(settings).unwrap();
    kept["runtimes"]["postern"] = postern.clone();
    let alone = json!({"runtimes": {"postern": postern}});
    let utf16 = format!("\u{feff}{settings}");
    for (contents, expected) in [
        (Vec::from(settings), &kept),
        (format!("\u{feff}{settings}").into(), &kept),
        (
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            &kept,
        ),
        ("\n".into(), &alone),
    ] {
        world.write("work/daemon.json", contents);
        assert!(!setup(&[]).ok().contains("password"));
        let written: Value = serde_json::from_str(&world.read("work/daemon.json")).unwrap();
        assert_eq!(written, *expected);
        assert_eq!(
            world.sh("stat -c %a daemon.json; readlink link.json"),
            "600\ndaemon.json"
        );
    }

    fs::remove_dir_all(world.path("runtimes")).unwrap();
    world.write("work/bad.yaml", "version: 1\nservics: {}\n");
    for (contents, flags, cause) in [
        ("{\"debug\": true,}", &[][..], "trailing comma"),
        ("{\"runtimes\": []}", &[], "is not an object"),
        ("{}", &["--policy", "bad.yaml"], "bad.yaml:2"),
        (
            "{}",
            &["--runtime", "no-such-runtime"],
            "cannot find the runtime",
        ),
        ("{}", &["--name", "runc"], "the engine's own"),
        ("{}", &["--", "--platform", "ptrace"], "--NAME=VALUE"),
    ] {
        world.write("work/daemon.json", contents);
        assert_ne!(setup(flags).complains(cause).status, 0);
        assert_eq!(world.read("work/daemon.json"), contents);
        assert!(!world.path("runtimes").exists());
    }
}

#[test]
fn a_parameter_stays_text_in_the_runtimes_script() {
    let world = world();
    world.policy("parameters: {folder: {}}");
    let _daemon = world.daemon();
    let engine = Engine::start(&world, Kind::Podman);
    let value = "folder=it's $(touch made) \"`touch made`\"";
    let flags = [
        "--runtime",
        "/bin/echo",
        "--set",
        value,
        "--",
        "--flag=a 'b' $c",
    ];
    engine.register(&world, "odd", &flags);
    let called = finish(engine.program(world.path("runtimes/odd")).arg("list"));
    assert_eq!(called.ok(), "--flag=a 'b' $c list");
    assert!(!world.path("work/made").exists());
}
