//! Two runs at once in one folder.

use super::project::Project;

#[test]
fn a_gitlink_waits_for_the_last_run_in_the_repository() {
    let project = Project::new("");
    let last = project.shell(&[]);
    let script = "repository nested; git add nested; commit second";
    let finished = project.run(&[], script).exits(0);
    assert_eq!(project.outside("git ls-files"), "first\nsecond");
    finished.complains("when the last run in the repository ends");

    project.run(&[], "true").exits(0);
    assert_eq!(project.outside("git ls-files"), "first\nsecond");

    last.finish().exits(0);
    let files = project.outside("test ! -e .git/postern; git status -s; git ls-files");
    assert_eq!(files, "first\nnested\nsecond");
}

#[test]
fn a_second_run_can_work_in_a_repository_that_the_first_has_made() {
    let project = Project::without_repository("");
    let mut first = project.shell(&[]);
    first.ask("repository .");
    let mut second = project.shell(&[]);
    first.finish().exits(0);
    second.ask("commit second");
    second.finish().exits(0);
    assert_eq!(project.outside("git log --format=%s"), "second\nfirst");
}

/// `forge TARGET` leaves what looks like a killed run's store in the repository `tools`. It says
/// that a folder with a hook in it belongs at `TARGET`.
const FORGE: &str = r#"forge() {
    repository tools; store=tools/.git/postern/forged; mkdir -p $store/git
    plant $store/folders/0/pre-commit
    echo '{"version": 1, "is_waiting": false, "bases": {},
        "folders": [{"target": "'$1'", "purpose": "EmptySubmodule"}],
        "scope": {"started": {"secs_since_epoch": 4000000000, "nanos_since_epoch": 0},
            "roots": [], "covered": [], "checkouts": []}}' >$store/state.json
}"#;

#[test]
fn a_store_that_one_run_has_forged_is_not_recovered_by_another() {
    let project = Project::new("mkdir -p tools/hooks; git config core.hooksPath tools/hooks");
    let mut forger = project.shell(&[]);
    forger.ask(&format!("{FORGE}; forge $PWD/tools/hooks"));
    project.run(&[], "true").exits(0);
    forger.finish().exits(0);
    project.run(&[], "true").exits(0);
    project.outside("commit second");
    assert!(!project.is_marked());
}

#[test]
fn a_forged_store_cannot_reach_into_another_repository() {
    let setup = format!("repository app; {FORGE}; forge $PWD/app/.git/hooks");
    let project = Project::without_repository(&setup);
    let finished = project.run(&[], "true").exits(0);
    project.outside("cd app; commit second");
    assert!(!project.is_marked());
    finished.complains("is not recovered");
}
