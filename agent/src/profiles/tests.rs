//! The profile format, and the parts of a profile's work that need no run.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::json;

use super::{
    accounts::Account,
    accounts::PresetValue,
    login::LoginFile,
    profile::{BUILT_IN, parse},
    search_path::SearchPath,
    spec::{LoginSpec, PlaceholderSpec},
    user_paths::expand,
};
use crate::{
    document::Diagnostics,
    policy::{CompileContext, Policy, advice, spec::PolicySpec},
};

#[test]
fn every_account_of_a_built_in_profile_gives_a_policy_with_nothing_to_warn_of() {
    for (name, text) in BUILT_IN {
        let profile = parse(text.as_bytes()).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(profile.program, *name);
        for spec in &profile.accounts {
            let mut policy = PolicySpec {
                version: Some(1),
                ..profile.policy.clone()
            };
            let mut spec = spec.clone();
            // The machine's own variables have no say.
            spec.base_url = None;
            let account = Account {
                spec: &spec,
                login: None,
            };
            let sample = |key: &String| PresetValue {
                key: key.clone(),
                value: "sample".into(),
                source: String::new(),
            };
            let values: Vec<_> = spec.preset_keys.keys().map(sample).collect();
            account.add_to(&mut policy, &values).unwrap();
            let policy =
                Policy::compile(policy, &CompileContext::default(), Diagnostics::default());
            let policy = policy.unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(advice(&policy), [""; 0], "{name}");
        }
    }
}

#[test]
fn the_manuals_profiles_are_valid() {
    let manual = include_str!("../../../docs/agents.md");
    let blocks = manual.split("```yaml\n").skip(1);
    let blocks = blocks.filter_map(|block| block.split("```").next());
    let profiles: Vec<&str> = blocks.filter(|it| it.contains("program:")).collect();
    assert_eq!(profiles.len(), 1);
    parse(profiles[0].as_bytes()).unwrap();
}

#[test]
fn a_path_never_depends_on_the_working_directory() {
    for (template, expected) in [
        ("~/a", "/h/a"),
        ("a", "/h/a"),
        ("/etc/a", "/etc/a"),
        ("${POSTERN_TEST_UNSET:-~/.a}.lock", "/h/.a.lock"),
        ("${POSTERN_TEST_UNSET:-~}/a", "/h/a"),
        ("${", "/h/${"),
    ] {
        assert_eq!(expand(template, Path::new("/h")), Path::new(expected));
    }
}

#[test]
fn with_no_path_the_newest_node_that_has_the_agent_comes_first() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path().canonicalize().unwrap();
    let install = |folder: &str, name: &str| {
        let program = home.join(folder).join(name);
        fs::create_dir_all(home.join(folder)).unwrap();
        fs::write(&program, "").unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        program
    };
    install(".nvm/versions/node/v9.1.0/bin", "made-up-agent");
    let newest = install(".nvm/versions/node/v20.1.0/bin", "made-up-agent");
    install(".nvm/versions/node/v24.0.0/bin", "node");
    let in_prefix = install("global/bin", "other-made-up-agent");
    fs::write(home.join(".npmrc"), "prefix = ${HOME}/global\n").unwrap();

    for program in [newest, in_prefix] {
        let name = program.file_name().unwrap();
        assert_eq!(
            SearchPath::of_user(&home, name, &[]).find(name),
            Some(program.clone())
        );
    }
}

#[test]
fn a_placeholder_that_would_copy_a_token_is_refused() {
    let home = tempfile::tempdir().unwrap();
    let login = json!({"tokens": {"access": "made-up", "plan": "team"}});
    fs::write(home.path().join("login.json"), login.to_string()).unwrap();
    let spec = LoginSpec {
        file: "~/login.json".into(),
        token: "/tokens/access".into(),
        ..LoginSpec::default()
    };
    let file = LoginFile::open(&spec, home.path()).unwrap().unwrap();
    let copying = |pointer: &str| {
        file.placeholder(&PlaceholderSpec {
            copy: vec![pointer.into()],
            ..PlaceholderSpec::default()
        })
    };
    assert_eq!(
        json!(copying("/tokens/plan").unwrap()),
        json!({"tokens": {"plan": "team"}})
    );
    assert!(copying("/tokens").is_err());
}
