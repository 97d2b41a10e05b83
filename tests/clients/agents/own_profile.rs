//! Profiles that a user writes.

use postern_testkit::{KEY, finish};

use super::workstation::Workstation;

const PROFILE: &str = "version: 1
program: asker
arguments: [--brief]
keep: [.asker]
variables: {ASKER_HOME: ~/.asker}
files:
  .asker/settings: {text: first}
accounts:
  - provider: gateway
    key: ASKER_KEY
    inject: bearer
    service: {host: gateway.test, preset: {name: anthropic@2}}
    variables: {ASKER_KEY: placeholder}
";
const AGENT: &str = r#"#!/bin/sh
echo "$(cat "$ASKER_HOME/settings") $ASKER_KEY $*"
printf later > "$ASKER_HOME/settings"
curl -sSf -o /dev/null https://gateway.test/v1/messages -d '{"model": "m", "messages": []}'
"#;

fn with_asker() -> Workstation {
    let machine = Workstation::start();
    machine.write(".local/bin/asker", AGENT);
    machine.sh("chmod +x ~/.local/bin/asker");
    machine
}

#[test]
fn a_users_profile_is_chosen_by_the_commands_name_or_by_its_path() {
    let machine = with_asker();
    machine.write(".config/postern/profiles/asker.yaml", PROFILE);
    let run = |arguments: &str| {
        let mut command = machine.shell(&format!("postern run {arguments}"));
        let finished = finish(command.env("ASKER_KEY", KEY));
        machine.assert_went_smoothly(&finished);
        finished.ok()
    };
    assert_eq!(run("asker why"), "first placeholder --brief why");
    assert_eq!(run("asker how"), "later placeholder --brief how");

    // A file elsewhere with the same name does not get the history.
    machine.write("site/asker.yaml", PROFILE);
    assert_eq!(
        run("--profile ./asker.yaml asker"),
        "first placeholder --brief"
    );
    let rewrite = "--profile ./asker.yaml sh -c 'echo 2>&- >> asker.yaml || echo read-only'";
    assert_eq!(run(rewrite), "read-only");
}

#[test]
fn a_profile_in_the_working_directory_is_not_loaded_unasked() {
    let machine = with_asker();
    for path in ["asker", "asker.yaml", "postern/profiles/asker.yaml"] {
        machine.write(&format!("site/{path}"), PROFILE);
    }
    for arguments in ["asker", "--profile asker asker", "./asker.yaml"] {
        let mut command = machine.shell(&format!("postern run {arguments}"));
        command.env("XDG_CONFIG_HOME", ".").env("ASKER_KEY", KEY);
        assert_ne!(finish(&mut command).status, 0, "{arguments}");
    }
    assert_eq!(machine.received().len(), 0);
}

#[test]
fn every_mistake_in_a_profile_is_reported_with_its_line() {
    let machine = with_asker();
    let mistaken = PROFILE
        .replace("[.asker]", "[../asker]")
        .replace("key:", "kye:");
    machine.write(".config/postern/profiles/asker.yaml", mistaken);
    finish(&mut machine.shell("postern run asker"))
        .exits(2)
        .complains("asker.yaml:4")
        .complains("is not a path in the home")
        .complains("is in no kept folder")
        .complains("kye");
}
