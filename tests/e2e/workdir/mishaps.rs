//! The user's repository stays sound when a merge fails, or meets other work.

use super::{kept::kill_after, project::Project};

#[test]
fn an_object_that_was_pruned_outside_is_carried_again() {
    let project = Project::new("");
    let mut shell = project.shell(&[]);
    shell.ask("echo second | git hash-object -w --stdin; git branch carried");
    project.wait_outside("git rev-parse carried");
    project.outside("git prune --expire=now");
    shell.ask("commit second");
    project.wait_outside("git log --format=%s | grep -x second");
    assert_eq!(project.outside("git show HEAD:second"), "second");
    shell.finish().exits(0);
}

/// A closed folder stands in for a full disk.
#[test]
fn nothing_refers_to_objects_that_could_not_be_carried() {
    let project = Project::new("chmod -R a-w .git/objects");
    let finished = project.run(&[], "commit second").exits(0);
    finished.complains("the next run will try again");
    assert_eq!(project.outside("git fsck; git ls-files"), "first");

    project.outside("chmod -R u+w .git/objects");
    project.run(&[], "true").exits(0);
    let history = project.outside("git fsck; git status -s; git log --format=%s");
    assert_eq!(history, "second\nfirst");
}

#[test]
fn shallow_fetches_on_both_sides_are_both_kept() {
    let project = Project::new(
        "for name in a b; do
             repository ~/$name; (cd ~/$name; commit $name; git clone -q --bare . $REMOTES/$name)
         done",
    );
    kill_after(&project, "git fetch -q --depth 1 https://git.test/a main:a");
    project.outside("git fetch -q --depth 1 https://git.test/b main:b");
    project.run(&[], "true").exits(0);
    let history = project.outside("git fsck; git log --format=%s a; git log --format=%s b");
    assert_eq!(history, "a\nb");
}

#[test]
fn a_branch_whose_name_was_taken_is_saved() {
    let project = Project::new("");
    kill_after(&project, "git branch a/b");
    project.outside("git branch a");
    let finished = project.run(&[], "true").exits(0);
    finished.complains("saved as: `refs/postern/heads/a/b-");
    project.outside("git fsck; test ! -e .git/postern");
}
