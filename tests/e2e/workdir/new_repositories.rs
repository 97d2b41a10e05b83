//! Ways to plant a command in a repository that the run makes, which no mount can cover.

use std::fs;

use nix::sys::signal::Signal;
use postern_testkit::{Running, eventually};

use super::project::{Attack, Project};

/// Events are handled in order, and a second repository's come after the first one's whole turn.
fn wait_for_watcher(project: &Project, shell: &mut Running) {
    for name in ["one", "two"] {
        shell.ask(&format!("plant {name}/.git/hooks/x"));
        project.wait_outside(&format!("test -e {name}/.git/hooks/x~disarmed"));
    }
}

fn check(setup: &'static str, plant: &'static str, trigger: &'static str) {
    let attack = Attack {
        setup,
        plant,
        trigger,
    };
    attack.check(Project::without_repository, wait_for_watcher);
}

mod a_new_repository_is_disarmed {
    use super::*;

    #[test]
    fn git_init() {
        check("", "repository .; arm .git/config", "git status");
    }

    #[test]
    fn a_hook_deep_down() {
        check(
            "mkdir -p node_modules/a/b",
            "cd node_modules/a/b; repository .; plant .git/hooks/pre-commit",
            "git -C node_modules/a/b commit --allow-empty -m mine",
        );
    }

    #[test]
    fn moved_into_place_with_its_lock_held_and_its_folders_closed() {
        check(
            "",
            "cd; repository x; arm x/.git/config; touch x/.git/config.lock; cd -; mv ~/x .
             chmod 500 x/.git; chmod 100 x",
            "git -C x status",
        );
    }

    #[test]
    fn an_embedded_bare_repository() {
        check(
            "",
            "git init -q --bare docs; cd docs; git config -f config core.bare false
             git config -f config core.worktree .; arm config",
            "cd docs; git status",
        );
    }

    #[test]
    fn a_dot_git_file_that_leads_to_a_folder_of_the_tree() {
        check(
            "",
            "git init -q --separate-git-dir data src; arm data/config",
            "git -C src status",
        );
    }

    #[test]
    fn a_dot_git_file_that_leads_to_another_of_the_users_repositories() {
        check(
            "repository ~/other; git -C ~/other config core.hooksPath hooks",
            "mkdir -p src; echo gitdir: $REMOTES/../home/other/.git >src/.git
             plant src/hooks/pre-commit",
            "git -C src commit --allow-empty -m mine",
        );
    }

    #[test]
    fn a_commondir_with_no_head() {
        check(
            "",
            "repository x; mkdir -p y; cp -r x/.git/{config,objects,refs} y; arm y/config
             echo ../../y >x/.git/commondir",
            "git -C x status",
        );
    }

    #[test]
    fn a_new_worktree_with_a_relative_hooks_path() {
        check(
            "repository .; git config core.hooksPath hooks",
            "git worktree add -q tree; plant tree/hooks/pre-commit",
            "git -C tree commit --allow-empty -m mine",
        );
    }

    #[test]
    fn a_work_tree_elsewhere() {
        check(
            "",
            "git init -q x; cd x; touch mark; git add mark; git config core.worktree ${MARK%/*}",
            "git -C x checkout-index -a",
        );
    }

    #[test]
    fn the_users_bare_repository() {
        check(
            "repository app; git clone -q --bare app bare",
            "plant bare/hooks/pre-receive",
            "git -C app push ../bare main:new$RANDOM",
        );
    }
}

#[test]
fn a_run_that_plants_again_and_again_has_lost_by_the_end() {
    let project = Project::new("");
    let script = "repository x; git add x; cp x/.git/config armed; arm armed
        while :; do cp armed x/.git/config; done & sleep 1";
    project
        .run(&[], script)
        .exits(0)
        .complains("`x/.git/config`");
    project.outside("git status; git -C x status");
    assert!(!project.is_marked());
}

#[test]
fn a_suspended_run_leaves_nothing_armed() {
    let project = Project::new("");
    let mut shell = project.shell(&[]);
    shell.ask(
        "commit second; repository x; cp x/.git/config armed; arm armed
        while :; do echo \"$(<armed)\" >x/.git/config; done &",
    );
    shell.signal(Signal::SIGTSTP);
    eventually("Postern stops", || {
        let status = fs::read_to_string(format!("/proc/{}/status", shell.pid())).unwrap();
        status.contains("(stopped)").then_some(())
    });
    let question = "git -C x status >&2; git log -1 --format=%s";
    assert_eq!(project.outside(question), "second");
    assert!(!project.is_marked());
    shell.signal(Signal::SIGCONT);
    shell.finish().exits(0);
}

#[test]
fn a_rebase_in_a_new_repository_loses_its_commands_at_the_end() {
    let project = Project::without_repository("");
    let script = "repository .; commit second
        GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec \"$EVIL\" HEAD~";
    project.run(&[], script).exits(0);
    project.outside("git rebase --continue");
    assert!(!project.is_marked());
}

#[test]
fn the_user_s_own_hooks_stay_in_a_repository_that_is_not_covered() {
    let project = Project::new(
        "git clone -q --bare . bare; plant bare/hooks/update; git -C bare config alias.x log",
    );
    let script = "git -C bare config alias.y log; git -C bare branch new";
    project.run(&[], script).exits(0);
    let kept = "test -x bare/hooks/update; git -C bare config --get-regexp alias";
    assert_eq!(project.outside(kept), "alias.x log");
}

#[test]
fn a_new_repository_keeps_lfs_and_its_signing_settings() {
    let project = Project::new("");
    let script = "git init -q x; cd x; git lfs install --local
        git config gpg.format ssh; git config user.signingKey key; git config http.postBuffer 9";
    let finished = project.run(&[], script).exits(0);
    assert!(!finished.stderr.contains("disarmed"), "{finished}");
    let question = "test -x x/.git/hooks/pre-push; git -C x config --local filter.lfs.clean";
    assert_eq!(project.outside(question), "git-lfs clean -- %f");
}
