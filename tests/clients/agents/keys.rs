//! Each agent does a task with an API key from the user's environment.

use postern_testkit::{KEY, finish};

use super::workstation::{AIDER, Agent, CLAUDE, CODEX, GEMINI, OPENCODE, TASK, Workstation};

/// It needs the user's tools and identity, and leaves the agent's environment behind.
const COMMIT: &str = "set -e
env > environment
node --version > version
git add version
git commit --quiet --message 'Add a version'
";

#[track_caller]
fn does_a_task(agent: Agent) {
    let machine = Workstation::start();
    machine.write("site/task.sh", COMMIT);
    let finished = machine.run_with_key(agent, &format!("{} {TASK}", agent.command));

    machine.assert_went_smoothly(&finished);
    let commit = machine.sh("git log -1 --format='%an <%ae>: %s' || true");
    assert_eq!(
        commit, "Dana Dev <dana@example.com>: Add a version",
        "{finished}"
    );
    assert_eq!(machine.read("site/version"), "v24.16.0\n");
    assert!(!machine.read("site/environment").contains(KEY));
}

#[test]
fn claude_code_does_a_task() {
    does_a_task(CLAUDE);
}

#[test]
fn codex_does_a_task() {
    does_a_task(CODEX);
}

#[test]
fn gemini_cli_does_a_task() {
    does_a_task(GEMINI);
}

#[test]
fn opencode_does_a_task() {
    does_a_task(OPENCODE);
}

#[test]
fn aider_does_a_task() {
    does_a_task(AIDER);
}

#[test]
fn a_projects_settings_cannot_switch_an_inner_sandbox_on() {
    let machine = Workstation::start();
    let sandboxed = r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#;
    machine.write("site/.claude/settings.json", sandboxed);
    machine.write("site/task.sh", "touch done");
    let finished = machine.run_with_key(CLAUDE, &format!("{} {TASK}", CLAUDE.command));
    machine.assert_went_smoothly(&finished);
    machine.sh("test -e done");
}

#[test]
fn the_users_gateway_gets_the_key_and_its_calls_are_judged() {
    let machine = Workstation::start();
    let with_gateway = |url: &str| {
        let mut command = machine.shell("postern run claude -p Hello");
        command.env("ANTHROPIC_BASE_URL", url);
        finish(command.env("ANTHROPIC_AUTH_TOKEN", KEY))
    };
    machine.assert_went_smoothly(&with_gateway("https://gateway.test/team/"));
    let mut received = machine.received();
    received.retain(|request| request["secret"] == KEY);
    assert!(received.iter().all(|it| it["host"] == "gateway.test"));
    assert!(received.iter().any(|it| it["path"] == "/team/v1/messages"));

    for url in [
        "http://gateway.test",
        "https://dana:CANARY@gateway.test",
        "gateway",
    ] {
        let refused = with_gateway(url).complains("cannot use ANTHROPIC_BASE_URL");
        assert!(refused.status != 0 && !refused.stderr.contains("CANARY"));
    }
}

#[test]
fn with_no_key_and_no_login_the_error_says_what_to_do() {
    let machine = Workstation::start();
    let finished = finish(&mut machine.shell("postern run gemini")).complains(
        "`gemini` has no key or login: set GEMINI_API_KEY, or start `gemini` without Postern, and \
         log in",
    );
    assert_ne!(finished.status, 0);
}
