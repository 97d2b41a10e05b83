//! Which files of a repository that the run has made are set aside, and which go on working.

use super::project::Project;

/// After `script` has run in the new repository `x`, `file` must be there only under another name.
fn check_is_set_aside(script: &str, file: &str) {
    let project = Project::without_repository("");
    let script = format!("repository x; cd x; {script}");
    project.run(&[], &script).exits(0);
    project.outside(&format!("cd x; ls -d {file}~disarmed; ! ls -d {file}"));
}

#[test]
fn a_link_is_set_aside_unless_it_is_gits_own_probe() {
    for (target, link) in [
        ("/etc/passwd", ".git/tA1b2C3"),
        ("testing", ".git/tA1b2C"),
        ("testing", ".git/xA1b2C3"),
    ] {
        check_is_set_aside(&format!("ln -s {target} {link}"), link);
    }
    let project = Project::without_repository("");
    let script = "repository x; ln -s testing x/.git/tA1b2C3";
    project.run(&[], script).exits(0);
    project.outside("test -L x/.git/tA1b2C3");
}

#[test]
fn a_remote_in_a_file_of_its_own_is_set_aside() {
    let script = "mkdir .git/remotes; echo 'URL: ext::x' >.git/remotes/origin";
    check_is_set_aside(script, ".git/remotes/origin");
}

#[test]
fn an_index_that_names_a_hook_is_set_aside() {
    let script = "plant xgit/hooks/a; git add xgit; sed -i 's,xgit/hooks,.git/hooks,' .git/index";
    check_is_set_aside(script, ".git/index");
}

#[test]
fn a_commondir_that_is_not_a_worktrees_own_is_set_aside() {
    check_is_set_aside("echo ../.. >.git/commondir", ".git/commondir");
    let file = ".git/worktrees/tree/commondir";
    let script = format!("git worktree add -q ../tree; echo ../../.. >{file}");
    check_is_set_aside(&script, file);
}

#[test]
fn a_git_file_that_leads_into_a_covered_folders_reflogs_is_set_aside() {
    let project = Project::new("");
    let script = "mkdir x; echo gitdir: ../.git/logs/refs/y >x/.git";
    project.run(&[], script).exits(0);
    project.outside("test -e x/.git~disarmed; test ! -e x/.git");
}

#[test]
fn a_link_in_place_of_a_worktrees_hooks_is_set_aside() {
    let project = Project::new("git config core.hooksPath hooks");
    let script =
        "git worktree add -q tree; plant elsewhere/pre-commit; ln -s ../elsewhere tree/hooks";
    project.run(&[], script).exits(0);
    project.outside("test -L tree/hooks~disarmed; test ! -e tree/hooks");
}

#[test]
fn a_new_repositorys_worktree_and_submodule_work_afterwards() {
    let project = Project::without_repository("");
    let script = "repository x; cd x; git worktree add -q ../tree
        mkdir .git/modules; git init -q --separate-git-dir .git/modules/lib lib
        git -C lib config core.worktree ../../../lib; git -C lib commit -q --allow-empty -m lib";
    let finished = project.run(&[], script).exits(0);
    assert!(!finished.stderr.contains("disarmed"), "{finished}");
    let subjects = project.outside("git -C tree log --format=%s; git -C x/lib log --format=%s");
    assert_eq!(subjects, "first\nlib");
}

#[test]
fn the_user_is_told_of_a_folder_too_deep_to_search() {
    let project = Project::without_repository("");
    let script = "name=$(printf %0250d 0); for _ in {1..20}; do mkdir $name; cd $name; done";
    project.run(&[], script).complains("cannot search");
}
