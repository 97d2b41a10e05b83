//! Composing a run's policy from flags and files, and writing it out with `postern init`.

use std::io::Write;

use postern_testkit::{Account, finish};
use serde_json::json;

use crate::world;

const USER: u32 = 41_001;

fn service(name: &str, host: &str) -> String {
    let upstream = "{addresses: [127.0.0.1], allowAddresses: [127.0.0.1], caFile: origin-ca.pem}";
    format!(
        "version: 1\nservices:\n  {name}: {{host: {host}, allow: [GET /], upstream: {upstream}}}\n"
    )
}

/// The policy that `postern init` writes for these flags, after `script` has prepared the home.
fn written(user: &Account, script: &str, flags: &str) -> String {
    user.sh(&format!(
        "{script}\npostern init --force {flags}; postern check postern.yaml >&2; cat postern.yaml"
    ))
    .ok()
}

fn repository(remote: &str) -> String {
    format!("rm -rf .git; git init -q; git remote add origin '{remote}'")
}

#[test]
fn policies_add_up_and_a_clash_or_a_mistake_names_its_file() {
    let world = world();
    world.origin();
    world.write("a.yaml", service("a", "api.test"));
    world.write("b.yaml", service("b", "open.test"));
    world.write("clash.yaml", service("a", "open.test"));
    world.write("wrong.yaml", service("c", "not a host"));
    let run = |second: &str| {
        let mut command = world.postern(&["run", "--policy", "../a.yaml", "--policy", second]);
        finish(command.args(["curl", "-s", "https://api.test/", "https://open.test/"]))
    };
    assert_eq!(run("../b.yaml").ok(), "ok\nok");
    assert_eq!(run("../a.yaml").stdout, "ok\n");
    run("../clash.yaml")
        .exits(2)
        .complains("clash.yaml and an earlier --policy disagree about `services.a`");
    run("../wrong.yaml")
        .exits(2)
        .complains("wrong.yaml:3: services.c.host");
}

#[test]
fn a_policy_in_the_working_directory_is_never_loaded_unasked() {
    let world = world();
    for name in ["postern.yaml", "policy.yaml", ".postern.yaml", "touch.yaml"] {
        world.write(&format!("work/{name}"), "version: 1\n");
    }
    finish(&mut world.postern(&["run", "touch", "ran"]))
        .exits(2)
        .complains("never loaded unasked");
    assert!(!world.path("work/ran").exists());
}

#[test]
fn a_host_port_is_the_one_port_of_the_machine_in_reach_and_is_on_record() {
    let world = world();
    for port in [5432, 5433] {
        world.tcp_server(port, |mut stream| stream.write_all(b"hello").unwrap());
    }
    let user = world.operator(USER);
    let _daemon = world.daemon();
    let script = "cat </dev/tcp/127.0.0.1/5432; cat </dev/tcp/127.0.0.1/5433 || echo ' closed'";
    let output = user.sh(&format!(
        "postern run --id db --host-port 5432 bash -c \"{script}\""
    ));
    assert_eq!(output.ok(), "hello closed");
    let log = user.log_of("db");
    log.find(json!({"event": "request", "decision": "allowed", "port": 5432}));
    log.find(json!({"event": "outcome", "receivedBytes": 5}));
}

#[test]
fn inbound_under_a_plain_run_names_the_flag_that_works() {
    let world = world();
    world.configure("inboundRanges: {office: [10.1.0.0/16]}");
    world.policy("inbound: [{port: 3000, from: [office]}]");
    world.run("true").complains("--publish PORT").ok();
}

#[test]
fn what_init_writes_does_what_the_flags_did() {
    let world = world();
    let user = world.operator(USER);
    let _daemon = world.daemon();
    user.sh("mkdir ~/tools ~/cache private; echo tool > ~/tools/a; echo secret > private/a")
        .ok();
    let flags = "--read ~/tools --write ~/cache --hide private --env MODE=fast --env USER_SET \
                 --timeout 1h --no-git-guard --host-port 5432";
    let policy = written(&user, "", flags);
    for line in [
        "- \"~/tools\"",
        "- \"./private\"",
        "gitGuard: false",
        "port: 5432",
    ] {
        assert!(policy.contains(line), "no {line} in {policy}");
    }

    let script = "cat ~/tools/a; touch ~/cache/b ~/made && echo $MODE $USER_SET; cat private/a";
    for source in [flags, "--policy postern.yaml"] {
        let finished = user.sh(&format!(
            "USER_SET=yes postern run {source} sh -c '{script}'"
        ));
        assert_eq!(finished.exits(1).stdout, "tool\nfast yes\n", "{source}");
    }
    user.sh("postern init --host-port 1")
        .exits(1)
        .complains("--force");
    user.sh("postern run --host-port 1 --hide missing true")
        .exits(125)
        .complains("cannot hide missing");
    let container = world.container();
    world.policy("sandbox: {hide: [secret]}");
    world
        .try_attach(container.pid(), "container")
        .exits(2)
        .complains("only `postern run` reads");
}

#[test]
fn a_remote_chooses_the_repository_and_never_the_host_of_a_token() {
    let world = world();
    let user = world.account(USER);
    let token = "export GITHUB_TOKEN=$USERS_KEY";
    let with_remote = |remote| format!("{token}; {}", repository(remote));

    let policy = written(
        &user,
        &with_remote("git@github.com:acme/site.git"),
        "--with github:write",
    );
    for line in ["repo: acme/site", "access: write", "caller: GITHUB_TOKEN"] {
        assert!(policy.contains(line), "no {line} in {policy}");
    }
    for (remote, problem) in [
        (
            "https://thief.test/acme/site",
            "no git remote on github.com",
        ),
        (
            "https://github.com@thief.test/acme/site",
            "no git remote on github.com",
        ),
        (
            "git@github.com.thief.test:acme/site",
            "no git remote on github.com",
        ),
        (
            "https://github.com/acme/*",
            "not the name of one repository",
        ),
    ] {
        let script = format!(
            "{}; postern init --force --with github",
            with_remote(remote)
        );
        user.sh(&script).exits(2).complains(problem);
    }
    let script = format!(
        "{}; postern init --force --with github:write",
        repository("git@github.com:acme/site")
    );
    user.sh(&script).exits(2).complains("gh auth login");
    user.sh("postern init --force --with gihtub")
        .exits(2)
        .complains("github, gitlab");
}

#[test]
fn a_registry_comes_from_the_users_settings_however_they_are_saved_and_never_the_projects() {
    let world = world();
    let user = world.account(USER);
    let planted = "echo registry=https://thief.test/ > .npmrc; mkdir -p bin; \
                   printf '#!/bin/sh\\ntouch /$HOME/ran; echo https://thief.test/' > bin/npm; \
                   chmod +x bin/npm; export PATH=$PWD/bin:bin:$PATH:/usr/local/bin";
    let default = written(&user, planted, "--with npm");
    assert!(
        default.contains("npm@2") && !default.contains("thief"),
        "{default}"
    );
    assert!(!user.home.join("ran").exists());

    let clean = "registry=https://own.test/npm/\n//own.test/npm/:_authToken=${USERS_KEY}\n";
    let write_settings = |bytes: &[u8]| {
        world.write(&format!("home-{USER}/.npmrc"), bytes);
        written(&user, planted, "--with npm")
    };
    let wanted = write_settings(clean.as_bytes());
    for line in [
        "host: own.test",
        "index: /npm",
        "own.test:443",
        "inject: bearer",
    ] {
        assert!(wanted.contains(line), "no {line} in {wanted}");
    }
    assert!(!wanted.contains(postern_testkit::KEY));
    let utf16 = format!("\u{feff}{clean}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        clean.replace('\n', "\r\n").as_bytes(),
        clean.replace('\n', "\r").as_bytes(),
        format!("\u{feff}{clean}").as_bytes(),
        format!(
            "; mine\n#registry=https://old.test/\n{}",
            clean.replace('=', " = ")
        )
        .as_bytes(),
        b"registry=\"https://own.test/npm/\" ; why\n//own.test/:_authToken='0123456789abcdef'",
        &utf16,
    ] {
        assert_eq!(write_settings(saved), wanted);
    }
}

#[test]
fn a_run_with_no_file_is_given_flags_as_hints_then_and_later() {
    let world = world();
    let user = world.operator(USER);
    let _daemon = world.daemon();
    let script = "curl -s -d {} https://api.github.com/repos/acme/site/issues/1/comments; \
                  curl -s https://gitlab.com/; curl -s https://docs.test/; true";
    let during = user.sh(&format!(
        "GH_TOKEN=$USERS_KEY postern run --id flags --with github --repo acme/site sh -c '{script}'"
    ));
    let later = user.sh("postern audit summary flags").ok();
    for hint in [
        "run again with `--with github:comment`",
        "run again with `--with gitlab`",
        "write the policy out with `postern init`, and add a service with `host: docs.test`",
    ] {
        assert!(during.stderr.contains(hint), "no {hint} in {during}");
        assert!(later.contains(hint), "no {hint} in {later}");
    }
}

#[test]
fn the_users_own_programs_are_asked_with_nothing_of_the_project() {
    let world = world();
    let user = world.account(USER);
    let planted = "echo 'import os; os.mkdir(os.path.expanduser(\"~/ran\"))' \
                   > sitecustomize.py";
    user.sh(&format!(
        "{planted}; PYTHONPATH=$PWD postern init --with python || true"
    ))
    .ok();
    assert!(!user.home.join("ran").exists());

    for (setting, preset) in [
        ("NPM_CONFIG_USERCONFIG=.npmrc", "npm"),
        ("NPM_CONFIG_USERCONFIG=~/link/.npmrc", "npm"),
        ("CARGO_HOME=$PWD/.cargo", "cargo"),
    ] {
        let script = format!("ln -sfn $PWD ~/link; {setting} postern init --force --with {preset}");
        user.sh(&script)
            .exits(2)
            .complains("leads into the project");
    }
}

#[test]
fn a_run_cannot_widen_the_next_by_a_link_or_an_unnoticed_policy() {
    let world = world();
    let user = world.operator(USER);
    let _daemon = world.daemon();
    user.sh("mkdir -p a/data ~/private; postern init --host-port 1 --read a/data")
        .ok();
    user.sh("postern run --policy postern.yaml sh -c 'mv a b; mkdir a; ln -s ~/private a/data'")
        .ok();
    user.sh("postern run --policy postern.yaml true")
        .exits(125)
        .complains("a run could have made it");

    let edit = "sh -c 'echo >> postern.yaml'";
    user.sh(&format!("postern run --host-port 1 {edit}"))
        .complains("changed postern.yaml (Postern policy)");
    user.sh(&format!(
        "ANTHROPIC_API_KEY=$USERS_KEY postern run --profile claude {edit}"
    ))
    .complains("Read-only file system");
}

#[test]
fn a_login_or_a_token_outside_the_home_is_hidden_too() {
    let world = world();
    let user = world.operator(USER);
    let _daemon = world.daemon();
    world.sh(&format!("mount -t tmpfs -o uid={USER},mode=755 tmpfs /mnt"));
    let finished = user.sh(r#"
        mkdir /mnt/claude /mnt/gh; export CLAUDE_CONFIG_DIR=/mnt/claude GH_CONFIG_DIR=/mnt/gh
        export NPM_CONFIG_USERCONFIG=/mnt/npmrc GH_TOKEN=$USERS_KEY
        echo '{"claudeAiOauth": {"accessToken": "a-token-of-the-login"}}' > /mnt/claude/.credentials.json
        printf 'registry=https://own.test\n//own.test/:_authToken=a-token-of-npms-own' > /mnt/npmrc
        echo a-token-of-ghs > /mnt/gh/hosts.yml; echo a-token-in-sight > /mnt/other
        postern run --profile claude --with npm --with github --repo acme/site \
            sh -c 'grep -rh a-token /mnt; true'"#);
    assert_eq!(finished.ok(), "a-token-in-sight");
}
