//! Bringing home the work of runs that were killed.
//!
//! A run can forge a store in a repository that it has made, so a store is not taken at its word.

use std::path::Path;

use super::{
    conclude::conclude, disarm::Disarmer, discover::Repositories, layout::Checkout, report::Report,
    state::Purpose, store::Store,
};
use crate::workdir::writable::Writable;

/// Returns no notice only if there was nothing to recover.
pub fn recover(repositories: &Repositories, writable: &Writable, home: &Path) -> Vec<String> {
    // The outermost go first, as their recovery disarms the stores that were forged inside them.
    let mut git_dirs = Vec::from_iter(&repositories.git_dirs);
    git_dirs.sort_by_cached_key(|git_dir| repositories_around(git_dir, repositories).len());

    let mut notices = Vec::new();
    for repository in git_dirs {
        let around = repositories_around(repository, repositories);
        if around.iter().any(|outer| !Store::in_use(outer).is_empty()) {
            continue;
        }
        let mut stores = Store::abandoned(repository);
        stores.retain(|store| !store.state.is_waiting);
        for store in stores {
            let shown = writable.show(&store.path);
            if !stays_in_own_work_trees(&store, repositories) {
                notices.push(format!(
                    "{shown} is not recovered, as it names a folder outside its work tree"
                ));
                continue;
            }
            notices.push(format!(
                "recovering the git work of an earlier run from {shown}"
            ));
            let mut disarmer = Disarmer::new(store.state.scope.clone(), writable.clone(), home);
            let mut report = Report::default();
            conclude(vec![store], &mut disarmer, writable, &mut report);
            notices.extend(report.into_notices());
        }
    }
    notices
}

/// The other repositories that have `git_dir` in a work tree. A run there may write to it.
fn repositories_around<'a>(git_dir: &Path, repositories: &'a Repositories) -> Vec<&'a Path> {
    let mut around = Vec::new();
    for checkout in &repositories.checkouts {
        if git_dir.starts_with(&checkout.work_tree) && !checkout.common_dir.starts_with(git_dir) {
            around.push(checkout.common_dir.as_path());
        }
    }
    around
}

/// Whether each folder that the store would fill is in a work tree of its own repository.
fn stays_in_own_work_trees(store: &Store, repositories: &Repositories) -> bool {
    let is_in = |target: &Path, checkout: &Checkout| {
        let relative = target.strip_prefix(&checkout.work_tree);
        let is_ordinary = |path: &Path| path.iter().all(|name| !name.eq_ignore_ascii_case(".git"));
        checkout.common_dir.starts_with(&store.repository) && relative.is_ok_and(is_ordinary)
    };
    let folders = store.state.folders.iter();
    // Changed hooks are only saved under names that git overlooks.
    let mut moved = folders.filter(|folder| folder.purpose != Purpose::Hooks);
    moved.all(|folder| {
        let checkout = repositories.checkout_of(&folder.target);
        checkout.is_some_and(|checkout| is_in(&folder.target, checkout))
    })
}
