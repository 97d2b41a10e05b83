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
