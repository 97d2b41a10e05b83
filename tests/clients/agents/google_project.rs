//! Under a Google login, a run's calls go to one Google Cloud project.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use postern_testkit::finish;
use serde_json::{Value, json};

use super::workstation::{GEMINI, Workstation};

const API: &str = "https://cloudcode-pa.googleapis.com/v1internal";

/// The mock tells accounts apart by the start of the token. That of `e30` has `project-1`.
fn log_in(machine: &Workstation, account: &str, refresh_token: &str) {
    let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"sub": account}).to_string());
    let login = json!({
        "access_token": format!("{account}.e30.REAL-access-0"),
        "refresh_token": refresh_token,
        "id_token": format!("e30.{claims}.REAL-id"),
    });
    machine.write(".gemini/oauth_creds.json", login.to_string());
}

fn logged_in() -> Workstation {
    let machine = Workstation::start();
    log_in(&machine, "e30", "REAL-refresh-0");
    machine
}

/// The project of the last model call.
fn last_project(machine: &Workstation) -> Value {
    let is_call = |request: &Value| request["path"] == "/v1internal:streamGenerateContent";
    let call = machine.received().into_iter().rfind(is_call).unwrap();
    let body: Value = serde_json::from_str(call["body"].as_str().unwrap()).unwrap();
    body["project"].clone()
}

#[test]
#[rustfmt::skip]
fn no_request_for_another_project_reaches_google() {
    let value = "argument_not_allowed";
    let field = "unknown_model_field";
    let unreadable = "unreadable_request";
    let rows = [
        ("generateContent", r#"{"project": "other"}"#, value),
        ("streamGenerateContent?alt=sse", r#"{"project": "other"}"#, value),
        ("countTokens", r#"{"project": "other"}"#, value),
        ("generateContent", r#"{"project": "project-10"}"#, value),
        ("generateContent", r#"{"project": ""}"#, value),
        ("generateContent", r#"{"pr\u006fject": "other"}"#, value),
        ("generateContent", "{}", unreadable),
        ("generateContent", r#"{"project": null}"#, unreadable),
        ("generateContent", r#"{"project": 123}"#, unreadable),
        ("generateContent", r#"{"project": ["project-1", "other"]}"#, unreadable),
        ("generateContent", r#"{"project": "other", "project": "project-1"}"#, unreadable),
        ("generateContent", r#"{"project": "project-1", "model": "projects/other/m"}"#, unreadable),
        ("countTokens", r#"{"request": {"model": "projects/other/m"}}"#, unreadable),
        ("countTokens", r#"{"request": {"cachedContent": "projects/other/c"}}"#, field),
        ("countTokens", r#"{"request": {"project": "other"}}"#, field),
        ("generateContent?$userProject=other", r#"{"project": "project-1"}"#, unreadable),
        ("getCodeAssistGlobalUserSetting?$userProject=other", "", unreadable),
        ("loadCodeAssist?cloudaicompanionProject=other", "{}", unreadable),
        ("loadCodeAssist", r#"{"cloudaicompanionProject": "other"}"#, value),
        ("loadCodeAssist", r#"{"cloudaicompanion_project": "other"}"#, value),
        ("loadCodeAssist", r#"{"metadata": {"duetProject": "other"}}"#, value),
        ("loadCodeAssist", r#"{"metadata": {"duet_project": "other"}}"#, value),
        ("listExperiments", r#"{"project": "other"}"#, value),
        ("listExperiments", r#"{"project": "project-1", "metadata": {"duetProject": "o"}}"#, value),
        ("fetchAdminControls", r#"{"project": "other"}"#, value),
        ("retrieveUserQuota", r#"{"project": "other"}"#, value),
    ];
    let machine = logged_in();
    let mut script = String::new();
    for (route, body, _) in rows {
        let method = if body.is_empty() { "GET" } else { "POST" };
        script += &format!("curl -s -X {method} --json '{body}' '{API}:{route}'\n");
    }
    machine.write("site/calls.sh", script);
    // The run's own variable has no say.
    let answers = machine.sh("postern run --profile gemini --env GOOGLE_CLOUD_PROJECT=other \
        sh calls.sh");

    assert_eq!(answers.lines().count(), rows.len(), "{answers}");
    for (row @ (_, _, code), answer) in rows.iter().zip(answers.lines()) {
        assert!(answer.contains(code), "{row:?}: {answer}");
    }
    assert_eq!(machine.received().len(), 1, "only Postern's own question");
}

#[test]
fn no_header_names_a_project() {
    let machine = logged_in();
    let headers = "-H 'X-Goog-User-Project: other' -H 'x_goog_user_project: other' \
        -H 'X-Goog-Request-Params: project=other' -H 'X-Goog-Api-Client: gl-node'";
    let call = r#"--json '{"project": "project-1", "request": {"contents": []}}'"#;
    for request in [
        format!("{API}:generateContent {call}"),
        format!("{API}:loadCodeAssist --json {{}}"),
        format!("{API}:getCodeAssistGlobalUserSetting -H 'Content-Type: application/json'"),
    ] {
        machine.sh(&format!(
            "postern run --profile gemini curl -sf {headers} {request}"
        ));
        let received = machine.received().pop().unwrap();
        let mut names: Vec<String> = serde_json::from_value(received["headers"].clone()).unwrap();
        names.retain(|name| name.contains("goog"));
        assert_eq!(names, ["x-goog-api-client"], "{request}");
    }
}

#[test]
fn each_account_is_asked_once_and_no_run_can_change_the_answer() {
    let machine = logged_in();
    let start = |project: &str, questions: usize| {
        let finished = finish(&mut machine.shell("postern run --profile gemini true"));
        finished.complains(&format!("project is `{project}`")).ok();
        assert_eq!(machine.received().len(), questions);
    };
    start("project-1", 1);
    let state = "~/.local/state/postern";
    let overwrite = format!("for file in {state}/accounts/*; do printf other > $file; done; true");
    machine.sh(&format!(
        "postern run --profile gemini --write ~/.local/state sh -c '{overwrite}'"
    ));
    start("project-1", 1);

    log_in(&machine, "second", "REAL-refresh-0");
    start("project-2", 2);
    log_in(&machine, "e30", "REAL-refresh-of-a-later-login");
    start("project-1", 2);

    let records = format!("! grep -r REAL- {state} && cat {state}/logins/*.jsonl");
    assert_eq!(machine.sh(&records).matches(":loadCodeAssist").count(), 2);
}

#[test]
fn without_one_project_the_run_does_not_start() {
    let machine = Workstation::start();
    for (account, variable, complaint) in [
        ("new", "", "named none"),
        ("hostile", "", "not one plain name"),
        ("e30", "*", "not one plain name"),
    ] {
        log_in(&machine, account, "REAL-refresh-0");
        let mut run = machine.shell("postern run --profile gemini touch started");
        let finished = finish(run.env("GOOGLE_CLOUD_PROJECT", variable)).complains(complaint);
        assert_ne!(finished.complains("set GOOGLE_CLOUD_PROJECT").status, 0);
    }
    machine.sh("test ! -e started; test ! -e ~/.local/state/postern/accounts");

    for (service, complaint) in [
        ("preset: {name: codeassist@1}", "needs `project`"),
        (
            "preset: {name: codeassist@1, project: '*'}",
            "not one project",
        ),
        (
            "preset: {name: codeassist@1, project: a}, model: {project: b}",
            "`project` too",
        ),
        ("host: a.test, model: {api: codeassist}", "needs the id"),
        (
            "host: a.test, model: {api: gemini, project: a}",
            "only `codeassist`",
        ),
    ] {
        machine.write(
            "site/policy.yaml",
            format!("version: 1\nservices: {{a: {{{service}}}}}"),
        );
        let finished = finish(&mut machine.shell("postern check policy.yaml"));
        assert_ne!(finished.complains(complaint).status, 0);
    }
}

#[test]
fn gemini_cli_uses_the_project_in_the_users_variable() {
    let machine = logged_in();
    let mut run = machine.shell(&format!("postern run {} Hi", GEMINI.command));
    machine.assert_went_smoothly(&finish(
        run.env("GOOGLE_CLOUD_PROJECT_ID", "example.com:acme"),
    ));
    assert_eq!(last_project(&machine), "example.com:acme");
    machine.sh("test ! -e ~/.local/state/postern/accounts");
}

#[test]
fn gemini_cli_works_under_the_policy_that_init_writes() {
    let machine = logged_in();
    machine.sh("postern init --output policy.yaml gemini");
    assert!(
        machine
            .read("site/policy.yaml")
            .contains("project: project-1")
    );

    let run = format!("postern run --policy policy.yaml {} Hi", GEMINI.command);
    machine.assert_went_smoothly(&finish(&mut machine.shell(&run)));
    assert_eq!(last_project(&machine), "project-1");

    let call = format!(r#"curl -s {API}:generateContent --json '{{"project": "other"}}'"#);
    let answer = machine.sh(&format!("postern run --policy policy.yaml {call}"));
    assert!(answer.contains("argument_not_allowed"), "{answer}");
}
