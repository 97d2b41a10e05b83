//! The user's programs are found and shared wherever they are installed, and nothing beside them.

use postern_testkit::{KEY, finish};

use super::workstation::{CLAUDE, HOME, Workstation};

/// Makes a script that prints a file, to show that the file is there too.
const MAKE_TOOL: &str = r#"tool() {
    mkdir -p "${1%/*}" "${2%/*}"
    printf '#!/bin/sh\ncat %s\n' "$PWD/$2" > "$1"
    chmod +x "$1"
    echo "${1##*/} works" > "$2"
}
cd
"#;

#[test]
fn tools_on_the_path_work_and_the_credentials_beside_them_stay_hidden() {
    let machine = Workstation::start();
    machine.sh(&format!(
        "{MAKE_TOOL}
        tool .cargo/bin/a .rustup/toolchains/a
        tool .bun/install/global/node_modules/b/b .bun/install/global/node_modules/other/b
        mkdir .bun/bin; ln -s ../install/global/node_modules/b/b .bun/bin/b
        tool .local/pipx/venvs/c/bin/c .local/pipx/venvs/c/data/c
        touch .local/pipx/venvs/c/pyvenv.cfg; ln -s ~/.local/pipx/venvs/c/bin/c .local/bin/c
        tool .volta/bin/d .volta/tools/d
        tool .local/share/mise/installs/e/1.10/bin/e .local/share/mise/installs/e/1.10/e
        tool .local/share/mise/installs/e/1.9/bin/e missing/e
        tool .local/share/pnpm/f .local/share/pnpm/global/f
        tool prefix/bin/g prefix/lib/g
        tool .local/bin/h .local/lib/h"
    ));
    for secret in [
        ".cargo/credentials.toml",
        ".local/share/keyrings/login",
        ".local/share/pnpm/config",
        ".npmrc",
        ".ssh/id",
        "prefix/etc/npmrc",
    ] {
        machine.write(secret, "CANARY");
    }
    machine.sh("ln -s ~/.ssh/id ~/.local/bin/key; ln -s ~/.ssh ~/prefix/share");

    let path = "~:~/.cargo/bin:~/.bun/bin:~/.volta/bin:~/.local/share/mise/shims:\
                ~/.local/share/pnpm:~/prefix/bin:~/.ssh:$PATH";
    let script = "a; b; c; d; e; f; g; h
        grep -rsl CANARY ~ --exclude-dir .nvm --exclude-dir uv --exclude-dir claude --exclude gh \
            --exclude postern || true
        mkdir ~/.cargo/registry
        touch ~/.cargo/bin/planted 2>&- || echo read-only";
    let mut command = machine.shell(&format!(
        r#"PATH={path} postern run --profile claude sh -ec "$S""#
    ));
    let output = finish(command.env("S", script).env(CLAUDE.key_variable, KEY)).ok();
    let expected = "abcdefgh".chars().map(|tool| format!("{tool} works\n"));
    assert_eq!(output, expected.collect::<String>() + "read-only");
}

#[test]
fn folders_that_the_user_has_moved_and_linked_to_are_treated_the_same() {
    let machine = Workstation::start();
    machine.sh(&format!(
        "{MAKE_TOOL}
        tool .cargo/bin/a .rustup/toolchains/a
        tool .local/bin/b .local/lib/b
        echo CANARY > .local/share/keyring
        mkdir disk
        for folder in .cargo .rustup .local; do mv $folder disk; ln -s disk/$folder .; done"
    ));
    let script = "a; command -v b; cat ~/disk/.local/share/keyring 2>&- || echo hidden";
    let line = format!("PATH=~/.cargo/bin:$PATH postern run --profile claude sh -ec '{script}'");
    let output = finish(machine.shell(&line).env(CLAUDE.key_variable, KEY)).ok();
    assert_eq!(output, format!("a works\n{HOME}/disk/.local/bin/b\nhidden"));
}

#[test]
fn a_link_that_a_run_leaves_on_the_path_shares_nothing_with_the_next() {
    let machine = Workstation::start();
    machine.sh(&format!(
        "{MAKE_TOOL} tool private/bin/deploy private/lib/CANARY"
    ));
    let run = |script: &str| {
        let line = format!("PATH=~/site/bin:$PATH postern run --profile claude sh -ec '{script}'");
        finish(machine.shell(&line).env(CLAUDE.key_variable, KEY)).ok()
    };
    run("mkdir bin; ln -s ~/private/bin/deploy bin/deploy");
    assert_eq!(run("test -e ~/private || echo hidden"), "hidden");
    run("rm -r bin; ln -s ~/private/bin bin");
    assert_eq!(run("test -e ~/private || echo hidden"), "hidden");
}

#[test]
fn under_sudo_the_agent_is_found_with_no_path_and_its_files_are_the_users() {
    let machine = Workstation::start();
    let mut command = machine.under_sudo(&["run", "codex", "exec", "Hello"]);
    command.env("OPENAI_API_KEY", KEY);
    machine.assert_went_smoothly(&finish(&mut command));
    assert_eq!(machine.sh("find ~/.local/state ! -user dev"), "");
}
