//! What a run may leave in a git folder, as tables.

use std::path::Path;

use super::{
    files::{FileKind, harmless_part, is_nested_git_dir, is_object_file, kind_of},
    settings::{is_allowed, is_local_path, is_removable, named_remote},
};

/// The repositories in which a run may make a setting.
#[derive(Debug, PartialEq)]
enum AllowedIn {
    Any,
    ItsOwn,
    Neither,
}

#[test]
fn a_setting_is_kept_only_with_a_value_that_runs_nothing() {
    use AllowedIn::{Any, ItsOwn, Neither};
    for (key, value, expected) in [
        ("branch.a.description", "two\nlines", Any),
        ("user.name", "a\rb", Neither),
        ("user.name", "a\u{fffd}", Neither),
        ("color.\u{1b}.x", "red", Neither),
        ("branch.-f.rebase", "true", Neither),
        ("remote.me/fork.prune", "true", Any),
        ("remote.https://a.test/x.prune", "true", Any),
        ("remote./tmp/x.prune", "true", Neither),
        ("remote.a/../b.prune", "true", Neither),
        ("remote.a.url", "https://a.test/x.git", Any),
        ("remote.a.url", "ssh://me@a.test:22/x", Any),
        ("remote.a.url", "git@a.test:me/x", Any),
        ("remote.a.url", "https://a.test/$(x)", Neither),
        ("remote.a.url", "ssh://-oProxyCommand/x", Neither),
        ("remote.a.url", "ssh://a%h/x", Neither),
        ("remote.a.url", "a.test:x y", Neither),
        ("remote.a.url", "helper://a.test", Neither),
        ("remote.a.fetch", "+refs/heads/*:refs/remotes/a/*", Any),
        ("remote.a.push", "HEAD:refs/heads/a", Any),
        ("remote.a.fetch", "refs/heads/a:config", Neither),
        ("branch.a.remote", ".", Any),
        ("branch.a.remote", "https://a.test/x", Any),
        ("branch.a.remote", "./x", Neither),
        ("submodule.a.update", "rebase", Any),
        ("submodule.a.update", "!x", Neither),
        ("submodule.a.branch", "main", Any),
        ("submodule.a.branch", "-f", Neither),
        ("submodule.a.branch", "a b", Neither),
        ("core.repositoryformatversion", "1", Any),
        ("core.repositoryformatversion", "0", ItsOwn),
        ("core.repositoryformatversion", "2", Neither),
        ("extensions.refstorage", "reftable", ItsOwn),
        ("extensions.refstorage", "files:///x", Neither),
        ("extensions.worktreeconfig", "true", Any),
        ("extensions.worktreeconfig", "false", Neither),
        ("core.fsmonitor", "false", ItsOwn),
        ("core.fsmonitor", "x", Neither),
        ("lfs.url", "https://a.test/x", ItsOwn),
        ("lfs.url", "file:///x", Neither),
        ("core.bare", "true", ItsOwn),
    ] {
        let found = match [false, true].map(|is_new| is_allowed(key, value, is_new)) {
            [true, true] => Any,
            [false, true] => ItsOwn,
            [false, false] => Neither,
            [true, false] => panic!("{key} is allowed only in the user's repository"),
        };
        assert_eq!(found, expected, "{key} = {value:?}");
    }
}

#[test]
fn settings_that_protect_the_user_or_name_a_path_are_known() {
    assert!(is_removable("remote.a.url"));
    assert!(!is_removable("core.hookspath"));
    assert_eq!(named_remote("branch.a.remote", "up"), Some("up"));
    assert_eq!(named_remote("branch.a.remote", "."), None);
    assert_eq!(named_remote("user.name", "up"), None);
    for url in ["/x", "./x", "file:///x"] {
        assert!(is_local_path(url), "{url}");
    }
    assert!(!is_local_path("ext::x"));
}

#[test]
fn only_known_files_are_carried() {
    let shared_index = format!("sharedindex.{}", "a".repeat(40));
    for (path, expected) in [
        ("info/exclude", Some(FileKind::Data)),
        ("ORIG_HEAD", Some(FileKind::RootRef)),
        ("logs/HEAD", Some(FileKind::Reflog)),
        ("logs/refs/heads/a", Some(FileKind::Reflog)),
        ("logs/refs/heads/a/head", None),
        ("logs/refs/remotes/a", None),
        ("logs/config", None),
        (&shared_index, Some(FileKind::SharedIndex)),
        ("reftable/tables.list", Some(FileKind::Reftable)),
        ("reftable/1.ref", Some(FileKind::Reftable)),
        ("reftable/a/1.ref", None),
        ("reftable/config", None),
    ] {
        assert!(kind_of(path) == expected, "{path}");
    }
}

#[test]
fn only_the_names_of_objects_are_taken_for_objects() {
    let id = "a".repeat(40);
    let rest = &id[2..];
    for (path, expected) in [
        (format!("objects/aa/{rest}"), true),
        (format!("objects/a/a{rest}"), false),
        ("objects/aa/config".into(), false),
        (format!("objects/pack/pack-{id}.idx"), true),
        (format!("objects/pack/pack-{id}.keep"), false),
        ("objects/pack/pack-x.idx".into(), false),
    ] {
        assert_eq!(is_object_file(&path), expected, "{path}");
    }
}

#[test]
fn a_git_folder_nests_only_where_git_would_put_one() {
    for (path, expected) in [
        ("modules/a", true),
        ("modules/a/b/worktrees/c", true),
        ("", false),
        ("modules", false),
        ("modules/.git", false),
        ("modules/a/Logs", false),
        ("worktrees/a/b", false),
        ("other/a", false),
    ] {
        assert_eq!(is_nested_git_dir(Path::new(path)), expected, "{path}");
    }
}

#[test]
#[rustfmt::skip]
fn an_unfinished_operation_keeps_only_what_runs_nothing() {
    let id = "a".repeat(40);
    let refs = format!("refs/heads/a\n{id}\n");
    let options = "[options]\nstrategy = ort\nmainline = 1\nno-commit = true\n";
    let planted = "strategy = x\nstrategy = true\nmainline = x\nA = true\nb = c\n";
    for (path, content, expected) in [
        ("rebase-merge/git-rebase-todo", "pick a\n\n# b\nexec c\nexec mine\n", Some("pick a\n\n# b\nexec mine\n")),
        ("rebase-merge/strategy", "ort\n", Some("ort\n")),
        ("rebase-merge/strategy", "x\n", None),
        ("rebase-merge/update-refs", &format!("{refs}config\n"), Some(&refs)),
        ("rebase-apply/0001", "exec c\n", Some("exec c\n")),
        ("rebase-apply/apply-opt", "--unsafe-paths\n", Some("")),
        ("sequencer/opts", &format!("{options}{planted}"), Some(options)),
        ("sequencer/other", "", None),
        ("sequencer/a/head", "", None),
    ] {
        let kept = harmless_part(Path::new(path), content.as_bytes(), b"exec mine\n");
        assert_eq!(kept.as_deref(), expected.map(str::as_bytes), "{path}");
    }
}
