//! What lasts from one run to the next, and what stays out of a run's reach.

use postern_testkit::finish;

use super::workstation::{Agent, CLAUDE, CODEX, HOME, Workstation};

const KEPT: &str = "~/.local/state/claude";

#[track_caller]
fn remembers(agent: Agent, resuming: &str, own_folder: &str) {
    let machine = Workstation::start();
    machine.write(&format!("{own_folder}/settings.json"), "{}");
    let own_files = format!("find ~/{own_folder} ~/.claude.json -printf '%p %T@\\n' || true");
    let before = machine.sh(&own_files);

    machine
        .run_with_key(agent, &format!("{} 'Remember the heron'", agent.command))
        .ok();
    machine
        .assert_went_smoothly(&machine.run_with_key(agent, &format!("{resuming} 'Which bird?'")));

    let has_both = |request: &serde_json::Value| {
        let body = request["body"].as_str().unwrap();
        body.contains("Remember the heron") && body.contains("Which bird?")
    };
    assert!(machine.received().iter().any(has_both));
    assert_eq!(machine.sh(&own_files), before);
}

#[test]
fn claude_code_continues_the_last_runs_conversation() {
    remembers(CLAUDE, "claude --continue -p", ".claude");
}

#[test]
fn codex_continues_the_last_runs_conversation() {
    remembers(CODEX, "codex exec resume --last", ".codex");
}

#[test]
fn another_project_has_other_settings_and_history() {
    let machine = Workstation::start();
    machine
        .run_script(&format!("echo CANARY > {KEPT}/hook"))
        .ok();
    assert_eq!(
        machine.run_script(&format!("cat {KEPT}/hook")).ok(),
        "CANARY"
    );

    // Not even a share of the folder above all the kept ones shows them.
    let search = "sh -c 'grep -rs CANARY ~/.local/state; echo searched'";
    for flags in ["", "--read ~/.local/state"] {
        let mut command = machine.shell(&format!(
            "mkdir -p ~/other/site; cd ~/other/site; postern run --profile claude {flags} {search}"
        ));
        assert_eq!(
            finish(command.env(CLAUDE.key_variable, "a-made-up-key")).ok(),
            "searched"
        );
    }
}

#[test]
fn what_a_run_plants_in_its_kept_folders_is_not_followed() {
    let machine = Workstation::start();
    let private = r#"{"private": "CANARY"}"#;
    machine.write("private/file", private);
    let plant = format!(
        "ln -sf {HOME}/private/file {KEPT}/.claude.json
         ln -sf {HOME}/private/file ~/.config/git/config
         rm {KEPT}/.credentials.json; mkfifo {KEPT}/.credentials.json"
    );
    machine.run_script(&plant).ok();

    let seen = machine
        .run_script(&format!("cat {KEPT}/.c*.json ~/.config/git/config"))
        .ok();
    assert!(
        seen.contains("hasCompletedOnboarding") && !seen.contains("CANARY"),
        "{seen}"
    );
    assert_eq!(machine.read("private/file"), private);

    let modules = "~/.config/opencode/node_modules";
    let plant = format!("--profile opencode sh -c 'rm -r {modules}; ln -s ~/private {modules}'");
    machine.run_with_key(CLAUDE, &plant).ok();
    let next = machine.run_with_key(CLAUDE, "--profile opencode true");
    assert_ne!(next.complains("node_modules is not a folder").status, 0);
    assert_eq!(machine.sh("ls -A ~/private"), "file");
}

#[test]
fn the_folder_with_the_users_login_cannot_be_shared() {
    let machine = Workstation::start();
    machine.write(".claude/.credentials.json", "{}");
    let finished = machine.run_with_key(CLAUDE, "--write ~/.claude claude --version");
    assert_ne!(finished.complains("which could read your login").status, 0);
}

#[test]
fn git_has_the_users_identity_unless_the_repository_has_its_own() {
    let machine = Workstation::start();
    machine.sh(r#"git config --global user.name 'Dana "D" \Dev'
        git config --global http.extraHeader 'Authorization: CANARY'
        git config user.email dana@work.example"#);
    let script = "git config --global color.ui never
        git config user.name; git config user.email; git config --list | grep -c CANARY || true";
    assert_eq!(
        machine.run_script(script).ok(),
        "Dana \"D\" \\Dev\ndana@work.example\n0"
    );
}

#[test]
fn git_commits_what_it_would_outside() {
    let machine = Workstation::start();
    machine.sh(
        "git config --global user.name Dana; git config --global user.email d@example.com
        git config --global core.excludesFile '~/ignored'; echo .idea > ~/ignored
        git config --global filter.lfs.clean 'git-lfs clean -- %f'
        git config --global core.autocrlf input
        echo '*.bin filter=lfs' > .gitattributes",
    );
    let script = r"export GIT_CONFIG_NOSYSTEM=1
        mkdir .idea; touch .idea/x; head -c 9999 /dev/zero > a.bin; printf 'a\r\n' > a.txt
        git add -A; git ls-files .idea; git show :a.bin | grep size; git cat-file -s :a.txt";
    assert_eq!(machine.run_script(script).ok(), "size 9999\n2");
}
