//! What the guard holds back or refuses, and what it says about that.

use super::project::Project;

#[test]
fn alternates_are_not_kept() {
    let project = Project::new("");
    let plant = "repository other; echo $PWD/other/.git/objects >>.git/objects/info/alternates";
    project.run(&[], plant).exits(0);
    project.outside("! test -e .git/objects/info/alternates");
}

#[test]
fn a_gitlink_waits_until_the_run_has_ended() {
    let project = Project::new("");
    let mut shell = project.shell(&[]);
    shell.ask("repository nested; touch plain; git add nested plain");
    project.wait_outside("git ls-files | grep -x plain");
    assert_eq!(project.outside("git ls-files"), "first\nplain");
    shell.finish().exits(0);
    assert_eq!(project.outside("git ls-files"), "first\nnested\nplain");
}

#[test]
fn the_user_is_told_what_was_dropped() {
    let project = Project::new("");
    let script = "arm .git/config; plant .git/hooks/$'pre\\e[2J'; git config user.name kept";
    let finished = project.run(&[], script).exits(0);
    finished.complains("were not kept: `.git/hooks/pre\\u{1b}[2J`, `core.fsmonitor`\n");
}

#[test]
fn odd_files_in_the_copy_do_no_harm() {
    let project = Project::new("echo private >~/secret; cp .git/config ~/config");
    let script = "commit second; cd .git; rm config index
        mkfifo config MERGE_MSG refs/heads/fifo; truncate -s 100G index
        ln -s $REMOTES/../home/secret ORIG_HEAD; ln -s $REMOTES/../home refs/tags
        mkdir -p modules/x/hooks; chmod 0 modules/x refs";
    project.run(&[], script).exits(0);
    project.outside(
        "cmp .git/config ~/config; git fsck; test ! -e .git/ORIG_HEAD; test ! -e .git/postern",
    );
    assert_eq!(project.outside("git log --format=%s"), "second\nfirst");
}

#[test]
fn what_no_mount_can_guard_is_refused() {
    let linked_hooks = "mkdir real; ln -s real hooks; git config core.hooksPath hooks";
    for (setup, flags, complaint) in [
        (linked_hooks, &[][..], "follows the symbolic link `hooks`"),
        ("mv .git real; ln -s real .git", &[], "symbolic link `.git`"),
        ("git config core.hooksPath .", &[], "git runs hooks from"),
        ("", &["--write", ".git/hooks"], "is inside a git folder"),
    ] {
        let project = Project::new(setup);
        project.run(flags, "true").exits(125).complains(complaint);
        project.outside("test ! -e .git/postern");
        let unguarded = [flags, &["--no-git-guard"]].concat();
        project.run(&unguarded, "true").exits(0);
    }
}

#[test]
fn a_run_cannot_lead_git_or_the_next_run_to_other_files() {
    let project = Project::new("commit second");
    let script = "echo ref: commondir >.git/ORIG_HEAD; echo junk >.git/shallow
        mkdir .git/reftable; touch .git/reftable/tables.list";
    project.run(&[], script).exits(0);
    project
        .outside("git reset -q HEAD~; git log; test ! -e .git/commondir; test ! -e .git/reftable");
}

#[test]
fn settings_cannot_grow_until_the_next_run_overlooks_the_hooks() {
    // A key with no value is written back as `KEY = true`.
    let many_values = "(echo [color]; yes a | head -200000) >>.git/config";
    let many_keys = "(echo [color]; seq -f a%g 60000) >>.git/config";
    for script in [many_values, many_keys] {
        let project = Project::new("git config core.hooksPath hooks");
        let finished = project.run(&[], script).exits(0);
        project.run(&[], "plant hooks/pre-commit").exits(0);
        project.outside("commit second");
        assert!(!project.is_marked(), "{script}");
        finished.complains("not kept: `.git/config`");
    }
}

#[test]
fn the_user_is_told_of_folders_that_go_with_the_copy() {
    let project = Project::new("");
    let script = "mkdir .git/tool; git init -q --bare .git/modules/tools/hooks";
    let finished = project.run(&[], script).exits(0);
    finished.complains("not kept: `.git/modules/tools/hooks`, `.git/tool`");
}

#[test]
fn git_annex_cannot_move_files_into_a_copy() {
    let project = Project::new("mkdir .git/annex; echo precious >data");
    let finished = project.run(&[], "mv data .git/annex").exits(1);
    finished.complains("git-annex needs --no-git-guard");
    assert_eq!(project.outside("cat data"), "precious");
}
