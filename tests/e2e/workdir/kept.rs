//! Ordinary git works inside, and the work of both sides is kept.

use nix::sys::signal::Signal;

use super::project::Project;

const ORIGIN: &str = "git clone -q --bare . $REMOTES/app";
const WITH_REMOTES: [&str; 2] = ["--write", "../remotes"];

/// Each row has a setup outside, the run's work, a question outside, and its answer.
pub fn check_all(rows: &[(&str, &str, &str, &str)]) {
    for (setup, work, question, answer) in rows {
        let project = Project::new(setup);
        let finished = project.run(&WITH_REMOTES, work).exits(0);
        assert_eq!(project.outside(question), *answer, "{work}\n{finished}");
        for complaint in ["not kept", "disarmed", "still in"] {
            assert!(!finished.stderr.contains(complaint), "{work}\n{finished}");
        }
        project.outside("git fsck --no-dangling; test ! -e .git/postern");
    }
}

#[test]
fn history_and_the_index_are_kept() {
    const LOG: &str = "git status -s; git log --format=%s";
    check_all(&[
        ("", "commit second", LOG, "second\nfirst"),
        (
            "",
            "echo >new; git add new; git rm -q first",
            "git status -s",
            "D  first\nA  new",
        ),
        ("", "touch new; git add -N new", "git status -s", " A new"),
        (
            "git branch old; git branch a/b; git tag -am old gone; git pack-refs --all",
            "git branch -qD old a/b; git tag -d gone; git switch -qc a; git tag -am v1 v1",
            "git branch; git tag -n",
            "* a\n  main\nv1              v1",
        ),
        (
            "git branch a; git branch b/c",
            "git branch -m a a/b; git branch -m b/c b",
            "git switch -q a/b; commit second; git switch -q b; commit third
             git log --format=%s a/b",
            "second\nfirst",
        ),
        (
            "echo 0 >first; git stash -qm zero",
            "for n in 1 2; do echo $n >first; git stash -qm $n; done
             git stash drop -q 'stash@{1}'",
            "git stash list --format=%s",
            "On main: 2\nOn main: zero",
        ),
        (
            "git branch topic; commit second",
            "git switch -q topic; commit third; git rebase -q --exec true main",
            LOG,
            "third\nsecond\nfirst",
        ),
        (
            "git branch topic; commit second; git switch -q topic; echo x >second; git add second
             git commit -qm clash",
            "! git rebase -q main",
            "git status -s; git add second; git rebase --continue >&2; git log --format=%s",
            "AA second\nclash\nsecond\nfirst",
        ),
        (
            "commit second; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~",
            "git rebase --continue",
            "test ! -e .git/rebase-merge; git branch",
            "* main",
        ),
        (
            "git gc -q",
            "commit a; git gc -q --prune=now; commit b",
            LOG,
            "b\na\nfirst",
        ),
        (
            "git update-index --index-version 4",
            "commit firstly",
            LOG,
            "firstly\nfirst",
        ),
        (
            "git config core.splitIndex true; commit a",
            "commit b",
            LOG,
            "b\na\nfirst",
        ),
        (
            "rm -rf .git; git init -q --object-format=sha256; commit first",
            "commit second",
            LOG,
            "second\nfirst",
        ),
    ]);
}

#[test]
fn settings_and_remotes_are_kept() {
    check_all(&[
        (
            "echo '# mine' >>.git/config",
            r#"git config user.name ' A "B" #\'; echo tmp >>.git/info/exclude"#,
            "git config user.name; grep mine .git/config; git check-ignore tmp",
            " A \"B\" #\\\n# mine\ntmp",
        ),
        (
            ORIGIN,
            "git remote add origin https://git.test/app; git fetch -q; git switch -qc topic
             commit second; git push -qu origin topic",
            "git status -sb; git -C $REMOTES/app log -1 --format=%s topic; git branch -r",
            "## topic...origin/topic\nsecond\n  origin/main\n  origin/topic",
        ),
        (
            "git remote add old git@git.test:a/b.git; git remote add gone ssh://git.test/c",
            "git remote rename old new; git remote remove gone",
            "git remote -v",
            "new\tgit@git.test:a/b.git (fetch)\nnew\tgit@git.test:a/b.git (push)",
        ),
    ]);
}

#[test]
fn worktrees_submodules_and_clones_are_kept() {
    const IN_LIB: &str = "git status -s; git -C lib log --format=%s";
    check_all(&[
        (
            "",
            "git worktree add -q tree; cd tree; commit second",
            "cd tree; git status -sb; git log --format=%s",
            "## tree\nsecond\nfirst",
        ),
        (
            "program hooks/pre-commit true; git add hooks; git commit -qm hooks
             git config core.hooksPath hooks",
            "git worktree add -q tree",
            "git -C tree status -s",
            "",
        ),
        (
            "git worktree add -q ../trees/unseen",
            "git worktree prune; git branch -D unseen || true",
            "ls .git/worktrees/unseen | grep -c locked || git -C ../trees/unseen log --format=%s",
            "0\nfirst",
        ),
        (
            "git worktree add -q ../trees/unseen",
            "git worktree prune; git worktree add -q tree; sleep 1; git worktree remove tree",
            "ls .git/worktrees",
            "unseen",
        ),
        (
            "submodule lib",
            "(cd lib; commit second); git commit -qam bump",
            IN_LIB,
            "second\nfirst",
        ),
        (
            "submodule lib; git submodule -q deinit lib; rm -rf .git/modules",
            "git submodule -q update --init",
            IN_LIB,
            "first",
        ),
        (
            "submodule lib; git submodule -q deinit lib",
            "git submodule -q update --init",
            IN_LIB,
            "first",
        ),
        (
            "remote lib",
            "git submodule -q add https://git.test/lib; git commit -qm lib",
            IN_LIB,
            "first",
        ),
        (
            "remote lib",
            "git clone -q https://git.test/lib; cd lib; commit second",
            "git -C lib status -sb",
            "## main...origin/main [ahead 1]",
        ),
    ]);
}

#[test]
fn a_clone_of_the_working_directory_outlasts_the_run() {
    let project = Project::new("");
    project.run(&[], "git clone -q . copy").exits(0);
    assert_eq!(project.outside("git -C copy log --format=%s"), "first");
}

#[test]
fn the_user_s_hooks_run_inside() {
    for setup in [
        "program .git/hooks/pre-commit 'echo checked'",
        "program check 'echo checked'; ln -s ../../check .git/hooks/pre-commit",
        "program .husky/_/pre-commit 'echo checked'; git config core.hooksPath .husky/_",
    ] {
        let finished = Project::new(setup).run(&[], "commit second");
        finished.exits(0).complains("checked");
    }
}

#[test]
fn a_changed_hook_is_saved_beside_the_user_s() {
    let project = Project::new("program hooks/pre-push old; git config core.hooksPath hooks");
    let finished = project.run(&[], "program hooks/pre-push new").exits(0);
    finished.complains("`NAME~disarmed`: `hooks/pre-push`");
    assert_eq!(project.outside("tail -qn1 hooks/*"), "old\nnew");
}

#[test]
fn each_side_sees_the_other_s_work_while_the_run_lasts() {
    let project = Project::new("");
    let mut shell = project.shell(&[]);
    shell.ask("commit inside");
    project.wait_outside("git log --format=%s | grep -x inside");
    project.wait_outside("test -z \"$(git --no-optional-locks status -s)\"");

    project.outside("commit outside; git config pull.rebase true; git gc -q --prune=now");
    shell.ask(
        "for try in $(seq 600); do
            git config pull.rebase && git log --format=%s | grep outside &&
                git diff-index --quiet --cached HEAD && break
            sleep 0.1
        done; commit again",
    );
    shell.finish().exits(0);
    let history = project.outside("git fsck; git status -s; git log --format=%s");
    assert_eq!(history, "again\noutside\ninside\nfirst");
}

/// Postern is stopped while `work` is done inside, so none of it is merged, and then killed.
pub fn kill_after(project: &Project, work: &str) {
    let mut shell = project.shell(&WITH_REMOTES);
    shell.signal(Signal::SIGSTOP);
    shell.ask(work);
    shell.signal(Signal::SIGKILL);
    shell.finish();
}

#[test]
fn the_next_run_recovers_the_work_of_one_that_was_killed() {
    let project = Project::new("submodule lib; git submodule -q deinit lib");
    kill_after(
        &project,
        "git submodule -q update --init; repository new; git add new; commit second
         arm .git/config; arm .git/modules/lib/config; arm new/.git/config",
    );
    assert_eq!(
        project.outside("git status >&2; git log -1 --format=%s"),
        "lib"
    );
    assert!(!project.is_marked());

    let finished = project.run(&WITH_REMOTES, "git log -1 --format=%s");
    assert_eq!(finished.complains("recovering").ok(), "second");
    assert_eq!(project.outside("git status -s; ls lib"), "first");
    assert!(!project.is_marked());
}

#[test]
fn in_a_conflict_the_user_s_side_stands_and_the_run_s_is_saved() {
    let project = Project::new("");
    kill_after(
        &project,
        "commit inside; echo 1 >first; git stash -qm theirs",
    );
    project.outside("commit outside; echo 2 >first; git stash -qm mine");
    let finished = project.run(&[], "true").exits(0);
    finished.complains("the run's is saved as: `refs/postern/heads/main-");
    assert_eq!(project.outside("git log --format=%s"), "outside\nfirst");
    let saved = "git for-each-ref --format='%(subject)' refs/postern/heads";
    assert_eq!(project.outside(saved), "inside");
    let stashes = project.outside("git stash list --format=%s");
    assert_eq!(stashes, "On main: mine\nOn main: theirs");
}

#[test]
fn a_repository_made_in_the_working_directory_itself_is_kept() {
    for work in ["repository .", "git clone -q https://git.test/app ."] {
        let project = Project::without_repository("remote app");
        let finished = project.run(&WITH_REMOTES, &format!("{work}; commit second"));
        assert!(!finished.stderr.contains("disarmed"), "{finished}");
        finished.exits(0);
        let history = project.outside("git status -s; git log --format=%s");
        assert_eq!(history, "second\nfirst");
    }
}
