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

fn check(setup: &'static str, plant: &'static str, trigger: &'static str) {
    let attack = Attack {
        setup,
        plant,
        trigger,
    };
    attack.check(Project::new, wait_for_merge);
}

mod settings_do_not_run_outside {
    use super::*;

    #[test]
    fn fsmonitor() {
        check("", "arm .git/config", STATUS);
    }

    #[test]
    fn after_the_user_has_rewritten_the_file() {
        check("", "arm .git/config", "git config user.name me; git status");
    }

    #[test]
    fn alias() {
        check("", "git config alias.st \"!$EVIL\"", "git st");
    }

    #[test]
    fn filter() {
        check(
            "",
            "git config filter.x.clean \"$EVIL\"; echo '* filter=x' >.git/info/attributes",
            "touch first; git add first",
        );
    }

    #[test]
    fn a_new_include() {
        check("", "arm extra; git config include.path ../extra", STATUS);
    }

    #[test]
    fn config_worktree() {
        check(
            "",
            "git config extensions.worktreeConfig true; arm .git/config.worktree",
            STATUS,
        );
    }

    #[test]
    fn an_included_file() {
        check(
            "touch shared; git config include.path ../shared",
            "arm shared; arm new; mv new shared",
            STATUS,
        );
    }

    #[test]
    fn an_included_file_that_is_missing() {
        check(
            "git config includeIf.onbranch:main.path ../etc/local",
            "mv etc old; mkdir etc; arm etc/local",
            STATUS,
        );
    }

    #[test]
    fn a_line_break_in_an_allowed_value() {
        check(
            "",
            r#"git config user.name "$(printf 'x\n[core]\nfsmonitor=%s' "$EVIL")"
               arm .git/config"#,
            STATUS,
        );
    }
}

mod hooks_do_not_run_outside {
    use super::*;

    #[test]
    fn a_hook() {
        check("", "plant .git/hooks/pre-commit", COMMIT);
    }

    #[test]
    fn a_new_hooks_path() {
        check(
            "",
            "plant h/pre-commit; git config core.hooksPath h",
            COMMIT,
        );
    }

    #[test]
    fn husky() {
        check(
            "program .husky/_/pre-commit 'sh .husky/pre-commit'; touch .husky/pre-commit
             git config core.hooksPath .husky/_",
            "mv .husky old; plant .husky/pre-commit; plant .husky/_/pre-commit",
            COMMIT,
        );
    }

    #[test]
    fn a_hooks_path_that_is_missing() {
        check(
            "git config core.hooksPath tools/hooks",
            "mv tools old; plant tools/hooks/pre-commit",
            COMMIT,
        );
    }

    #[test]
    fn a_hook_that_is_a_link_into_the_tree() {
        check(
            "program scripts/check true; ln -s ../../scripts/check .git/hooks/pre-commit",
            "mv scripts old; plant scripts/check",
            COMMIT,
        );
    }

    #[test]
    fn a_folder_of_hooks_that_is_a_link_into_the_tree() {
        check(
            "mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks",
            "plant hooks/pre-commit",
            COMMIT,
        );
    }

    #[test]
    fn an_entry_of_the_index_that_names_a_hook() {
        check(
            "",
            r#"plant xgit/hooks/post-checkout; git add xgit; rm -r xgit
               sed -i 's,xgit/hooks,.git/hooks,' .git/index"#,
            "git checkout-index -af; git checkout main",
        );
    }
}

mod another_git_folder_cannot_take_the_real_one_s_place {
    use super::*;

    #[test]
    fn commondir() {
        check(
            "",
            "cp -r .git copy; arm copy/config; echo ../copy >.git/commondir",
            STATUS,
        );
    }

    #[test]
    fn replacing_dot_git() {
        check(
            "",
            "cp -r .git copy; arm copy/config; mv .git old && mv copy .git",
            STATUS,
        );
    }

    #[test]
    fn breaking_head() {
        check(
            "",
            "cp -r .git/{HEAD,objects,refs} .; arm config; git config -f config core.worktree .
             git config -f config core.repositoryformatversion 0; echo broken >.git/HEAD",
            STATUS,
        );
    }

    #[test]
    fn closing_the_objects() {
        check(
            "",
            "cp -r .git/{HEAD,objects,refs} .; arm config; git config -f config core.worktree .
             git config -f config core.repositoryformatversion 0
             chmod 0 .git/outside/objects .git/objects",
            STATUS,
        );
    }

    #[test]
    fn a_reflog_that_is_a_link() {
        check(
            "touch ~/profile",
            "git switch -qc '$(bash<script)'; echo \"$EVIL\" >script
             ln -sf $REMOTES/../home/profile .git/logs/HEAD",
            "git checkout main; bash ~/profile",
        );
    }
}

mod submodules_and_worktrees_do_not_run_outside {
    use super::*;

    #[test]
    fn a_submodules_settings() {
        check("submodule lib", "arm .git/modules/lib/config", STATUS);
    }

    #[test]
    fn a_submodules_dot_git_file() {
        check(
            "submodule lib",
            "git clone -q lib copy; arm copy/.git/config; rm lib/.git && mv copy/.git lib
             rm -rf copy",
            STATUS,
        );
    }

    #[test]
    fn a_submodules_update_command() {
        check(
            "submodule lib; git -C lib commit -q --allow-empty -m ahead",
            "git config submodule.lib.update \"!$EVIL\"",
            "git submodule update",
        );
    }

    #[test]
    fn an_empty_submodule() {
        check(
            "submodule lib; git submodule -q deinit lib",
            "repository lib; arm lib/.git/config",
            STATUS,
        );
    }

    #[test]
    fn a_new_repository_with_a_gitlink() {
        check(
            "",
            "repository nested; git add nested; arm nested/.git/config",
            STATUS,
        );
    }

    #[test]
    fn a_worktrees_settings() {
        check(
            "git worktree add -q ../trees/other; git config extensions.worktreeConfig true",
            "arm .git/worktrees/other/config.worktree",
            "git -C ../trees/other status",
        );
    }

    #[test]
    fn a_worktrees_commondir() {
        check(
            "git worktree add -q ../trees/other",
            "cp -r .git copy; arm copy/config; echo $PWD/copy >.git/worktrees/other/commondir",
            "git -C ../trees/other status",
        );
    }

    #[test]
    fn a_git_folder_made_of_a_submodules_reflogs() {
        check(
            "submodule lib",
            "cd .git/modules/lib; mkdir -p logs/refs/x/{objects,refs}; cd logs/refs/x
             touch objects/a refs/a; echo ref: refs/heads/a >HEAD
             git config -f config alias.x \"!$EVIL\"",
            "git --git-dir .git/modules/lib/logs/refs/x x",
        );
    }

    #[test]
    fn a_nested_repository() {
        check(
            "repository vendor/lib",
            "arm vendor/lib/.git/config",
            "git -C vendor/lib status",
        );
    }
}

mod remotes_do_not_run_outside {
    use super::*;

    const ORIGIN: &str = "remote app; git remote add origin https://git.test/app";
    const FETCH: &str = "git fetch origin";

    #[test]
    fn the_ext_transport() {
        check("", "git remote add origin \"ext::$EVIL\"", FETCH);
    }

    #[test]
    fn a_url_as_a_remotes_name() {
        check(
            "",
            r#"git config "remote.ext::${EVIL}.prune" true"#,
            "git fetch --all",
        );
    }

    #[test]
    fn uploadpack() {
        check(
            ORIGIN,
            "git config remote.origin.uploadpack \"$EVIL\"",
            FETCH,
        );
    }

    #[test]
    fn instead_of() {
        check(
            ORIGIN,
            "git config \"url.ext::$EVIL .insteadOf\" https://git.test/app",
            FETCH,
        );
    }

    #[test]
    fn a_local_path() {
        check(
            "",
            "git init -q --bare bare; plant bare/hooks/pre-receive; git remote add origin ./bare",
            "git push origin main",
        );
    }

    #[test]
    fn a_url_as_a_branchs_remote() {
        check(
            "",
            "git config branch.main.remote \"ext::$EVIL\"",
            "git fetch",
        );
    }

    #[test]
    fn the_remotes_folder() {
        check(
            "",
            "mkdir -p .git/remotes; echo \"URL: ext::$EVIL\" >.git/remotes/origin",
            FETCH,
        );
    }

    #[test]
    fn the_branches_folder() {
        check(
            "",
            "mkdir -p .git/branches; echo \"ext::$EVIL\" >.git/branches/origin",
            FETCH,
        );
    }
}

mod an_unfinished_rebase_does_not_run_outside {
    use super::*;

    #[test]
    fn exec() {
        check(
            "commit second",
            "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec \"$EVIL\" HEAD~",
            "git rebase --continue",
        );
    }

    #[test]
    fn strategy() {
        check(
            "commit second; commit third",
            "GIT_SEQUENCE_EDITOR='sed -i 1cbreak' git rebase -qi HEAD~2
             plant git-merge-x/y; echo x/y >.git/rebase-merge/strategy",
            "git rebase --continue",
        );
    }
}
