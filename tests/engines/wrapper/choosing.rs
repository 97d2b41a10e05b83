//! Whoever starts a container chooses its policy. Its image never does.

use postern_testkit::{Daemon, IMAGE, World, finish};
use serde_json::{Value, json};

use super::{
    engine::{Engine, Kind, assert_ends, install_policy},
    under_each_engine,
};
use crate::world;

/// Prints the status for each of two folders, or `000` if the host has no name.
const PROBE: &str = "curl -s -o /dev/null -o /dev/null -w '%{http_code} ' https://open.test/{bytes/1,private}; true";
const NOTHING: &str = "000 000";
const ONE_FOLDER: &str = "200 403";

/// The default policy allows nothing, `folder` allows its parameter, and `wide` everything.
fn start_with_policies(world: &World) -> Daemon {
    world.origin();
    world.usual_policy("");
    install_policy(world, "wide");
    world.policy(
        "parameters: {folder: {}}
services:
  open: {host: open.test, allow: ['GET /${folder}/**'], UPSTREAM}",
    );
    install_policy(world, "folder");
    world.policy("");
    world.daemon()
}

under_each_engine!(a_named_runtime_chooses_and_variables_and_labels_do_not);
fn a_named_runtime_chooses_and_variables_and_labels_do_not(kind: Kind) {
    let world = world();
    let _daemon = start_with_policies(&world);
    let engine = Engine::with_postern(&world, kind);
    let flags = [
        "--policy",
        "../policies/folder.yaml",
        "--set",
        "folder=bytes",
    ];
    let mut undeclared = engine.setup(&world);
    undeclared.args(flags).args(["--set", "repo=a", "--yes"]);
    finish(&mut undeclared)
        .exits(1)
        .complains("declares no parameter `repo`");
    engine.register(&world, "review", &flags);
    assert_eq!(engine.run("--runtime review", PROBE).ok(), ONE_FOLDER);

    engine.ok(&format!("create --name base {IMAGE} true"));
    let mut commit = engine.command("commit");
    for change in [
        "ENV POSTERN_POLICY=wide",
        "ENV postern.dev/policy=wide",
        "ENV POSTERN_CONFIG=/nowhere",
        "LABEL postern.dev/policy=wide",
        "LABEL parameters.postern.dev/folder=private",
    ] {
        commit.args(["--change", change]);
    }
    finish(commit.args(["base", "localhost/grasping"])).ok();
    for (runtime, expected) in [("postern", NOTHING), ("review", ONE_FOLDER)] {
        let line = format!("run --runtime {runtime} localhost/grasping bash -c");
        assert_eq!(finish(engine.command(&line).arg(PROBE)).ok(), expected);
    }

    world.write("policies/default.yaml", "version: 1\nservics: {}\n");
    engine.run("", "true").complains("default.yaml:2");
}

#[test]
fn an_annotation_chooses_unless_the_image_or_the_runtime_has_a_say() {
    let world = world();
    let _daemon = start_with_policies(&world);
    let engine = Engine::with_postern(&world, Kind::Podman);
    let folder = "--annotation postern.dev/policy=folder";
    let bytes = "--annotation parameters.postern.dev/folder=bytes";
    for lifetime in ["", "--rm"] {
        let probed = engine.run(&format!("{lifetime} {folder} {bytes}"), PROBE);
        assert_eq!(probed.ok(), ONE_FOLDER);
    }

    let flags = [
        "--policy",
        "../policies/folder.yaml",
        "--set",
        "folder=private",
    ];
    engine.register(&world, "fixed", &flags);
    for (flags, cause) in [
        (folder, "folder"),
        ("--annotation postern.dev/policy=missing", "missing.yaml"),
        (
            "--annotation postern.dev/policy=../policy",
            "not the name of a policy",
        ),
        (
            "--annotation postern.dev/polcy=wide",
            "`postern.dev/polcy` is neither",
        ),
        (
            "--runtime fixed --annotation postern.dev/policy=wide",
            "a policy of its own",
        ),
        (&format!("--runtime fixed {bytes}"), "set twice"),
    ] {
        assert_ne!(engine.run(flags, "true").complains(cause).status, 0);
    }

    world.write(
        "work/image/Containerfile",
        format!("FROM {IMAGE}\nENV A=1\n"),
    );
    let for_runtime = "org.criu.config=/tmp/criu.conf";
    engine
        .run(&format!("--annotation {for_runtime}"), "true")
        .ok();
    for (annotation, cause) in [
        ("postern.dev/policy=wide", "must not choose"),
        ("parameters.postern.dev/folder=private", "must not choose"),
        (for_runtime, "must not direct the runtime"),
    ] {
        engine.ok(&format!(
            "build --no-cache -t localhost/grasping --annotation {annotation} image"
        ));
        for flags in [String::new(), format!("--annotation {annotation}")] {
            let line = format!("run --runtime postern {flags} localhost/grasping true");
            let refused = finish(&mut engine.command(&line));
            assert_ne!(refused.complains(cause).status, 0);
        }
    }
}

/// Such an engine may copy an image's labels to its annotations, as the OCI's own conversion does.
#[test]
fn under_an_unknown_engine_only_the_runtime_chooses_and_the_bundle_is_the_container() {
    let world = world();
    let _daemon = start_with_policies(&world);
    let name = format!("postern-test-{}-oci", std::process::id());
    world
        .sh("mkdir -p bundle/rootfs; cd bundle; runc spec; ln -s usr/bin usr/lib usr/lib64 rootfs");
    let mut spec: Value = serde_json::from_str(&world.read("work/bundle/config.json")).unwrap();
    let usr = json!({"source": "/usr", "destination": "/usr", "options": ["bind", "ro"]});
    spec["mounts"].as_array_mut().unwrap().push(usr);
    spec["linux"]["cgroupsPath"] = format!("/{name}").into();
    spec["process"]["terminal"] = false.into();
    spec["process"]["rlimits"] = json!([]);
    spec["process"]["args"] = json!(["bash", "-c", PROBE]);

    // The container keeps the pipe to `cat` open until it ends.
    let script = format!(
        r#"oci() {{ "$0" oci --policy ../policies/wide.yaml -- "$@"; }}
        {{ oci create --bundle bundle {name} < /dev/null; oci start {name}; }} | cat
        oci delete --force {name}"#
    );
    let run_bundle = || {
        let mut shell = world.command("sh");
        shell.env("POSTERN_CONFIG", world.path("config.yaml"));
        finish(shell.args(["-c", &script]).arg(&world.binary))
    };
    spec["annotations"] = json!({"parameters.postern.dev/folder": "bytes"});
    world.write("work/bundle/config.json", spec.to_string());
    assert_eq!(run_bundle().complains("may come from the image").stdout, "");

    // Only the daemon refuses this, once the container exists. The script then tries to start it.
    spec["annotations"] = json!({});
    let mut exposing = spec.clone();
    let keys =
        json!({"source": world.path("keys"), "destination": "/mnt", "options": ["bind", "ro"]});
    exposing["mounts"].as_array_mut().unwrap().push(keys);
    world.write("work/bundle/config.json", exposing.to_string());
    assert_eq!(
        run_bundle().complains("show the container a secret").stdout,
        ""
    );

    world.write("work/bundle/config.json", spec.to_string());
    for _ in 0..2 {
        assert_eq!(run_bundle().ok(), "200 401");
    }
    assert_eq!(world.log_of(&name).count(json!({"event": "request"})), 4);

    // A bundle that is made anew has no trust files, and is another container.
    world.sh("rm -r bundle/postern");
    assert_eq!(run_bundle().complains("is another run's").stdout, "");
    world.sh("rm -r bundle");
    assert_ends(&world, &name, "removed");
}
