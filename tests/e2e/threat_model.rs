//! The threat model names the tests that hold each promise.

use std::process::Command;

#[test]
fn every_test_that_it_names_exists() {
    let named = include_str!("../../docs/threat-model.md")
        .split('`')
        .skip(1)
        .step_by(2);
    let named: Vec<&str> = named.filter(|text| text.split('_').count() > 3).collect();
    assert!(named.len() > 40);
    for name in named {
        let mut grep = Command::new("grep");
        grep.args([
            "-rqF",
            "--include=*.rs",
            "-e",
            &format!("fn {name}("),
            "-e",
            &format!("mod {name} {{"),
            "src",
            "../tests",
        ]);
        assert!(
            grep.current_dir(env!("CARGO_MANIFEST_DIR"))
                .status()
                .unwrap()
                .success(),
            "{name}"
        );
    }
}
