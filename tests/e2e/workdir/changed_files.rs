//! The list of changed files that other tools will execute.

use super::project::Project;

#[test]
fn only_what_a_tool_would_execute_is_listed() {
    let project = Project::new(
        r#"mkdir -p app lib .vscode prepared/tasks node_modules/x
        echo '{"scripts": {"test": "a"}}' | tee app/package.json >lib/package.json
        echo same | tee .envrc .vscode/tasks.json >prepared/devcontainer.json"#,
    );
    let script = r#"mkdir -p .github/workflows .claude
        touch .github/workflows/ci.yml .github/CODEOWNERS .claude/settings.local.json .mcp.json
        touch README node_modules/x/.envrc; echo same >.envrc; echo other >.vscode/tasks.json
        mv prepared .devcontainer; mkfifo .pre-commit-config.yaml
        echo '{"scripts": {"test": "b"}}' >app/package.json
        echo '{"version": "2", "scripts": {"test": "a"}}' >lib/package.json"#;
    project.run(&[], script).exits(0);

    let log = project.world.log();
    let mut records = log.0.iter();
    let files = records.find_map(|record| record["about"]["files"].as_array());
    let describe = |file: &serde_json::Value| format!("{} {}", file["path"], file["kind"]);
    let mut listed: Vec<String> = files.unwrap().iter().map(describe).collect();
    listed.sort();
    assert_eq!(
        listed,
        [
            r#"".claude/settings.local.json" "agent settings""#,
            r#"".devcontainer/devcontainer.json" "dev container""#,
            r#"".github/workflows/ci.yml" "CI workflow""#,
            r#"".mcp.json" "agent settings""#,
            r#"".pre-commit-config.yaml" "git hook""#,
            r#"".vscode/tasks.json" "editor settings""#,
            r#""app/package.json" "package scripts""#,
        ]
    );
}
