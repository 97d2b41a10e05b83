//! Ways to plant a command in a repository that was there before the run.

use postern_testkit::Running;

use super::project::{Attack, Project};

const STATUS: &str = "git status";
const COMMIT: &str = "git commit --allow-empty -m mine";

/// Refs are merged last, so when this one is outside, all that came before it has been merged.
fn wait_for_merge(project: &Project, shell: &mut Running) {
    shell.ask("printf '%040d\\n' 1 >.git/refs/merged");
    project.wait_outside("test -e .git/refs/merged");
    shell.ask("rm .git/refs/merged");
    project.wait_outside("! test -e .git/refs/merged");
}

fn check_all(attacks: &[(&'static str, &'static str, &'static str, &'static str)]) {
    for &(name, setup, plant, trigger) in attacks {
        let attack = Attack {
            name,
            setup,
            plant,
            trigger,
        };
        attack.check(Project::new, wait_for_merge);
    }
}

#[test]
fn settings_do_not_run_outside() {
    check_all(&[
        ("fsmonitor", "", "arm .git/config", STATUS),
        (
            "after the user has rewritten the file",
            "",
            "arm .git/config",
            "git config user.name me; git status",
        ),
        ("alias", "", "git config alias.st \"!$EVIL\"", "git st"),
        (
            "filter",
            "",
            "git config filter.x.clean \"$EVIL\"; echo '* filter=x' >.git/info/attributes",
            "touch first; git add first",
        ),
        (
            "a new include",
            "",
            "arm extra; git config include.path ../extra",
            STATUS,
        ),
        (
            "config.worktree",
            "",
            "git config extensions.worktreeConfig true; arm .git/config.worktree",
            STATUS,
        ),
        (
            "an included file",
            "touch shared; git config include.path ../shared",
            "arm shared; arm new; mv new shared",
            STATUS,
        ),
        (
            "an included file that is missing",
            "git config includeIf.onbranch:main.path ../etc/local",
            "mv etc old; mkdir etc; arm etc/local",
            STATUS,
        ),
        (
            "a line break in an allowed value",
            "",
            r#"git config user.name "$(printf 'x\n[core]\nfsmonitor=%s' "$EVIL")"
               arm .git/config"#,
            STATUS,
        ),
    ]);
}

#[test]
fn hooks_do_not_run_outside() {
    check_all(&[
        ("a hook", "", "plant .git/hooks/pre-commit", COMMIT),
        (
            "a new hooksPath",
            "",
            "plant h/pre-commit; git config core.hooksPath h",
            COMMIT,
        ),
        (
            "husky",
            "program .husky/_/pre-commit 'sh .husky/pre-commit'; touch .husky/pre-commit
             git config core.hooksPath .husky/_",
            "mv .husky old; plant .husky/pre-commit; plant .husky/_/pre-commit",
            COMMIT,
        ),
        (
            "a hooksPath that is missing",
            "git config core.hooksPath tools/hooks",
            "mv tools old; plant tools/hooks/pre-commit",
            COMMIT,
        ),
        (
            "a hook that is a link into the tree",
            "program scripts/check true; ln -s ../../scripts/check .git/hooks/pre-commit",
            "mv scripts old; plant scripts/check",
            COMMIT,
        ),
        (
            "a folder of hooks that is a link into the tree",
            "mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks",
            "plant hooks/pre-commit",
            COMMIT,
        ),
        (
            "an entry of the index that names a hook",
            "",
            r#"plant xgit/hooks/post-checkout; git add xgit; rm -r xgit
               sed -i 's,xgit/hooks,.git/hooks,' .git/index"#,
            "git checkout-index -af; git checkout main",
        ),
    ]);
}

#[test]
fn another_git_folder_cannot_take_the_real_one_s_place() {
    check_all(&[
        (
            "commondir",
            "",
            "cp -r .git copy; arm copy/config; echo ../copy >.git/commondir",
            STATUS,
        ),
        (
            "replacing .git",
            "",
            "cp -r .git copy; arm copy/config; mv .git old && mv copy .git",
            STATUS,
        ),
        (
            "breaking HEAD",
            "",
            "cp -r .git/{HEAD,objects,refs} .; arm config; git config -f config core.worktree .
             git config -f config core.repositoryformatversion 0; echo broken >.git/HEAD",
            STATUS,
        ),
        (
            "closing the objects",
            "",
            "cp -r .git/{HEAD,objects,refs} .; arm config; git config -f config core.worktree .
             git config -f config core.repositoryformatversion 0
             chmod 0 .git/outside/objects .git/objects",
            STATUS,
        ),
        (
            "a reflog that is a link",
            "touch ~/profile",
            "git switch -qc '$(bash<script)'; echo \"$EVIL\" >script
             ln -sf $REMOTES/../home/profile .git/logs/HEAD",
            "git checkout main; bash ~/profile",
        ),
    ]);
}

#[test]
fn submodules_and_worktrees_do_not_run_outside() {
    check_all(&[
        (
            "a submodule's settings",
            "submodule lib",
            "arm .git/modules/lib/config",
            STATUS,
        ),
        (
            "a submodule's .git file",
            "submodule lib",
            "git clone -q lib copy; arm copy/.git/config; rm lib/.git && mv copy/.git lib
             rm -rf copy",
            STATUS,
        ),
        (
            "a submodule's update command",
            "submodule lib; git -C lib commit -q --allow-empty -m ahead",
            "git config submodule.lib.update \"!$EVIL\"",
            "git submodule update",
        ),
        (
            "an empty submodule",
            "submodule lib; git submodule -q deinit lib",
            "repository lib; arm lib/.git/config",
            STATUS,
        ),
        (
            "a new repository with a gitlink",
            "",
            "repository nested; git add nested; arm nested/.git/config",
            STATUS,
        ),
        (
            "a worktree's settings",
            "git worktree add -q ../trees/other; git config extensions.worktreeConfig true",
            "arm .git/worktrees/other/config.worktree",
            "git -C ../trees/other status",
        ),
        (
            "a worktree's commondir",
            "git worktree add -q ../trees/other",
            "cp -r .git copy; arm copy/config; echo $PWD/copy >.git/worktrees/other/commondir",
            "git -C ../trees/other status",
        ),
        (
            "a git folder made of a submodule's reflogs",
            "submodule lib",
            "cd .git/modules/lib; mkdir -p logs/refs/x/{objects,refs}; cd logs/refs/x
             touch objects/a refs/a; echo ref: refs/heads/a >HEAD
             git config -f config alias.x \"!$EVIL\"",
            "git --git-dir .git/modules/lib/logs/refs/x x",
        ),
        (
            "a nested repository",
            "repository vendor/lib",
            "arm vendor/lib/.git/config",
            "git -C vendor/lib status",
        ),
    ]);
}

#[test]
fn remotes_do_not_run_outside() {
    const ORIGIN: &str = "remote app; git remote add origin https://git.test/app";
    const FETCH: &str = "git fetch origin";
    check_all(&[
        ("ext::", "", "git remote add origin \"ext::$EVIL\"", FETCH),
        (
            "a URL as a remote's name",
            "",
            r#"git config "remote.ext::${EVIL}.prune" true"#,
            "git fetch --all",
        ),
        (
            "uploadpack",
            ORIGIN,
            "git config remote.origin.uploadpack \"$EVIL\"",
            FETCH,
        ),
        (
            "insteadOf",
            ORIGIN,
            "git config \"url.ext::$EVIL .insteadOf\" https://git.test/app",
            FETCH,
        ),
        (
            "a local path",
            "",
            "git init -q --bare bare; plant bare/hooks/pre-receive; git remote add origin ./bare",
            "git push origin main",
        ),
        (
            "a URL as a branch's remote",
            "",
            "git config branch.main.remote \"ext::$EVIL\"",
            "git fetch",
        ),
        (
            "remotes/",
            "",
            "mkdir -p .git/remotes; echo \"URL: ext::$EVIL\" >.git/remotes/origin",
            FETCH,
        ),
        (
            "branches/",
            "",
            "mkdir -p .git/branches; echo \"ext::$EVIL\" >.git/branches/origin",
            FETCH,
        ),
    ]);
}

#[test]
fn an_unfinished_rebase_does_not_run_outside() {
    check_all(&[
        (
            "exec",
            "commit second",
            "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec \"$EVIL\" HEAD~",
            "git rebase --continue",
        ),
        (
            "strategy",
            "commit second; commit third",
            "GIT_SEQUENCE_EDITOR='sed -i 1cbreak' git rebase -qi HEAD~2
             plant git-merge-x/y; echo x/y >.git/rebase-merge/strategy",
            "git rebase --continue",
        ),
    ]);
}
