//! From an issue to a pull request, with one command and no policy file.

use base64::prelude::{BASE64_STANDARD, Engine};
use postern_testkit::{KEY, finish};

use super::workstation::{Agent, CLAUDE, CODEX, GITHUB, REGISTRY, TASK, Workstation};

const GITHUB_TOKEN: &str = "ghp_madeUpForTheTests0123456789";
const JOB: &str = r#"set -e
gh issue view 1 > /tmp/issue
grep "It shows nothing" /tmp/issue
git switch --quiet --create agent/greeting
echo '{"scripts": {"test": "node test.js"}}' > package.json
echo 'require("assert").equal(require("greeting"), "ok")' > test.js
npm install greeting
npm test
git add package.json test.js
git commit --quiet --message "Show a greeting"
git push --set-upstream origin agent/greeting
gh pr create --title "Show a greeting" --body "Fixes #1"
"#;

#[track_caller]
fn does_the_whole_job(agent: Agent) {
    let basic = BASE64_STANDARD.encode(format!("x-access-token:{GITHUB_TOKEN}"));
    let machine = Workstation::with_origins(&[
        (GITHUB, format!("Basic {basic}")),
        (REGISTRY, String::new()),
    ]);
    let origin = machine.world.path("github/site.git");
    let origin = origin.display();
    machine.world.sh(&format!(
        "git -C {origin} bundle create -q ../site.bundle main"
    ));
    machine.sh(&format!(
        "git pull --quiet {origin}/../site.bundle main
         git remote add origin git@github.com:acme/site.git"
    ));
    machine.write(".npmrc", "registry=https://index.test/npm/\n");
    machine.write("site/task.sh", JOB);

    let flags = "--with github:write --with npm";
    let mut command = machine.shell(&format!("postern run {flags} {} {TASK}", agent.command));
    command.env(agent.key_variable, KEY);
    let finished = finish(command.env("GH_TOKEN", GITHUB_TOKEN));

    machine.assert_went_smoothly(&finished);
    assert!(finished.stdout.contains("acme/site/pull/4"), "{finished}");
    let pushed = format!("git -C {origin} log -1 --format='%an: %s' agent/greeting");
    assert_eq!(machine.world.sh(&pushed), "Dana Dev: Show a greeting");
    finished
        .complains("postern: pushed agent/greeting to github.com/acme/site\n")
        .complains("postern: opened the pull request https://github.com/acme/site/pull/4\n")
        .complains("model call(s): ");
}

#[test]
fn claude_code_goes_from_an_issue_to_a_pull_request() {
    does_the_whole_job(CLAUDE);
}

#[test]
fn codex_goes_from_an_issue_to_a_pull_request() {
    does_the_whole_job(CODEX);
}
