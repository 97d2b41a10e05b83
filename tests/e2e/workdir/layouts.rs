//! Working directories whose repository lies elsewhere.

use postern_testkit::finish;

use super::project::Project;

#[test]
fn git_works_and_is_guarded_in_each_kind_of_working_directory() {
    for (setup, working_dir) in [
        ("git worktree add -q ../trees/linked", "trees/linked"),
        ("submodule lib", "work/lib"),
        ("mkdir -p src/deep", "work/src/deep"),
        (
            "git clone -q --bare . ../trees/app.git; git -C ../trees/app.git worktree add -q main",
            "trees/app.git/main",
        ),
    ] {
        for (flags, is_guarded) in [(&[][..], true), (&["--no-git-guard"], false)] {
            let mut project = Project::new(setup);
            project.working_dir = working_dir;
            let script = "git status -s; commit second; git config core.fsmonitor \"$EVIL; false\"";
            assert_eq!(project.run(flags, script).ok(), "", "{working_dir}");
            let question = format!("cd ../{working_dir}; git status -s; git log --format=%s");
            assert_eq!(project.outside(&question), "second\nfirst", "{working_dir}");
            assert_eq!(project.is_marked(), !is_guarded, "{working_dir}");
        }
    }
}

#[test]
fn the_rest_of_the_work_tree_is_read_only_from_a_subfolder() {
    let mut project = Project::new("mkdir src");
    project.working_dir = "work/src";
    let finished = project.run(&[], "cat ../first; echo >../first");
    assert_eq!(finished.complains("Read-only").exits(1).stdout, "first\n");
}

#[test]
fn a_writable_path_is_guarded_too() {
    let project = Project::new("repository ../trees/other; remote bare");
    let flags = ["--write", "../trees", "--write", "../remotes/bare"];
    let script = "cd ../trees/other; commit second; git push -q $REMOTES/bare main:new
        arm .git/config; plant $REMOTES/bare/hooks/update";
    project.run(&flags, script).exits(0).complains("not kept");
    let question = "cd ../trees/other; git status -s; git push -q $REMOTES/bare main:newer
        git -C $REMOTES/bare log -1 --format=%s new";
    assert_eq!(project.outside(question), "second");
    assert!(!project.is_marked());
}

#[test]
fn a_planted_git_file_gets_nothing_shared() {
    for plant in [
        "echo gitdir: $HOME/private/.git >.git",
        "echo gitdir: $HOME/private/.git/worktrees/tree >.git",
        "echo gitdir: $HOME >.git",
        "mkdir -p worktrees/x; echo gitdir: worktrees/x >.git; cd worktrees/x
         echo ref: refs/heads/main >HEAD; echo ../../.git >gitdir
         echo $HOME/private/.git >commondir",
    ] {
        let project = Project::without_repository(&format!(
            "repository ~/private; git -C ~/private worktree add -q ../tree; {plant}"
        ));
        let finished = project.run(&[], "test ! -e ${REMOTES%/*}/home");
        assert_eq!(finished.status, 0, "{plant}\n{finished}");
    }
}

#[test]
fn a_run_without_sudo_is_guarded_too() {
    let world = crate::world();
    let policy = world.policy("");
    let user = world.operator(41_016);
    let _daemon = world.daemon();
    let script = r#"git init -q app; cd app; git config user.name a; git config user.email a@test
        git commit -q --allow-empty -m first; git worktree add -q ../tree; cd ../tree
        /run/bin/postern run --policy "$0" -- sh -ec \
            'git commit -q --allow-empty -m second; git config alias.x log'
        git config alias.x || git log --format=%s"#;
    let finished = finish(user.command("sh").args(["-ec", script]).arg(policy));
    let finished = finished.complains("not kept: `alias.x`");
    assert_eq!(finished.ok(), "second\nfirst");
}
