//! What an editor and a shell are given.

use std::path::Path;

use postern_testkit::{World, finish};
use serde_json::{Value, json};

use crate::world;

fn validator(world: &World) -> jsonschema::Validator {
    jsonschema::validator_for(
        &serde_json::from_str(&finish(&mut world.postern(&["schema"])).ok()).unwrap(),
    )
    .unwrap()
}

#[test]
fn the_schema_and_check_agree_on_how_people_write() {
    let world = world();
    let schema = validator(&world);
    let service = |key: &str, value: Value| json!({"version": 1, "services": {"a": {"host": "a.test", key: value}}});
    let credential = |inject: Value| json!({"version": 1, "credentials": {"k": {"hosts": "a.test", "secret": {"env": "K"}, "inject": inject}}});
    for (policy, valid) in [
        (
            json!({"version": "1", "services": null, "parameters": {"repo": null}}),
            true,
        ),
        (
            json!({"version": 1, "limits": {"sentBytes": 1000, "requestsPerSecond": "0.5"}}),
            true,
        ),
        (service("allow", json!("GET /")), true),
        (service("allow", json!(null)), true),
        (service("port", json!("8443")), true),
        (service("cleartext", json!("Yes")), true),
        (service("tunnel", json!("TLS")), true),
        (credential(json!("Bearer")), true),
        (credential(json!({"header": "x-key"})), true),
        (json!({"services": {}}), false),
        (json!({"version": 1, "service": {}}), false),
        (service("alow", json!([])), false),
        (service("allow", json!({"GET": "/"})), false),
        (service("port", json!(70000)), false),
        (service("port", json!(null)), false),
        (service("cleartext", json!("perhaps")), false),
        (service("tunnel", json!("udp")), false),
        (credential(json!({"heder": "x-key"})), false),
    ] {
        let file = world.write("policy.yaml", policy.to_string());
        let checked = finish(world.postern(&["check"]).arg(file));
        assert_eq!(
            (checked.status == 0, schema.is_valid(&policy)),
            (valid, valid),
            "{policy}: {checked}"
        );
    }
}

#[test]
fn the_schema_takes_every_example() {
    let schema = validator(&world());
    let examples = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy/policies")
        .read_dir()
        .unwrap();
    let examples = Vec::from_iter(examples.map(|entry| entry.unwrap().path()));
    assert!(!examples.is_empty());
    for example in examples {
        let policy: Value = serde_yaml::from_slice(&std::fs::read(&example).unwrap()).unwrap();
        schema
            .validate(&policy)
            .unwrap_or_else(|error| panic!("{}: {error}", example.display()));
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let world = world();
    world.write(
        "work/postern.bash",
        finish(&mut world.postern(&["completions", "bash"])).ok(),
    );
    let complete = |words: &str| {
        let script = format!(
            ". ./postern.bash; COMP_WORDS=(postern {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _postern postern \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        );
        finish(world.command("bash").args(["-c", &script])).ok()
    };
    assert_eq!(complete("expl"), "explain");
    assert_eq!(complete("run --pol"), "--policy");
    assert_eq!(complete("audit verify --sta"), "--state-dir");
    assert!(!complete("''").contains("__"));
    finish(&mut world.postern(&["completions", "cmd"]))
        .exits(2)
        .complains("zsh");
}
