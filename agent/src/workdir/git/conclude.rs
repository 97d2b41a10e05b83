//! Bringing a run's work home once its processes are dead, in the only order that is safe.

use std::{
    io::{self, ErrorKind},
    path::Path,
    thread,
    time::Duration,
};

use super::{
    disarm::{Disarmer, disarmed_name},
    merge::{NewGitlinks, Phase},
    report::Report,
    state::{PrivateFolder, Purpose},
    store::Store,
};
use crate::workdir::{folder::Folder, tree, writable::Writable};

/// The user's git may hold a lock for a moment.
const MERGE_ATTEMPTS: usize = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Removes each store whose work is all home. Any other is left for the next run to try again.
pub fn conclude(
    stores: Vec<Store>,
    disarmer: &mut Disarmer,
    writable: &Writable,
    report: &mut Report,
) {
    // 1. Move the new submodules into place, each after it is disarmed.
    let mut results = Vec::new();
    for store in &stores {
        let mut result = Ok(());
        for (number, folder) in store.state.folders.iter().enumerate() {
            let source = store.folder_path(number);
            result = result.and(bring_home(&source, folder, disarmer, writable, report));
        }
        results.push(result);
    }

    // 2. Disarm every new repository. A killed run may have written where this one cannot look.
    let is_all_in_reach = disarmer.scope.roots.iter().all(|it| writable.surrounds(it));
    let has_run_ended = true;
    let is_disarmed = disarmer.sweep(has_run_ended, report) && is_all_in_reach;

    // 3. Merge, now with the gitlinks that lead git into those repositories.
    let gitlinks = if is_disarmed {
        NewGitlinks::Stage
    } else {
        NewGitlinks::Discard
    };
    for (mut store, result) in stores.into_iter().zip(results) {
        let repository = store.repository.clone();
        let shown = writable.show(&store.path);
        let merged = merge_last(&mut store, gitlinks, writable, report);
        let closed = result.and(merged).and_then(|()| close(store, report));
        if let Err(error) = closed {
            report.problems.add(format!(
                "some of the run's git work is still in {shown}, and the next run will try again: \
                 {error}"
            ));
        }
        // 4. The last run to end does the same for the runs that had to wait for it.
        merge_waiting_stores(&repository, gitlinks, writable, report);
    }
}

fn merge_last(
    store: &mut Store,
    mut gitlinks: NewGitlinks,
    writable: &Writable,
    report: &mut Report,
) -> io::Result<()> {
    let in_use = Store::in_use(&store.repository);
    if gitlinks == NewGitlinks::Stage && in_use.iter().any(|path| *path != store.path) {
        gitlinks = NewGitlinks::Hold;
    }
    patiently(|| store.merge(Phase::Ended(gitlinks), writable, report))
}

/// Removes a store that is merged, unless it holds gitlinks back.
fn close(mut store: Store, report: &mut Report) -> io::Result<()> {
    if !store.state.bases.values().any(|base| base.holds_gitlinks) {
        return store.remove();
    }
    let notice = "new submodules enter git's index when the last run in the repository ends";
    report.problems.add(notice.into());
    store.state.is_waiting = true;
    store.save()
}

fn merge_waiting_stores(
    repository: &Path,
    gitlinks: NewGitlinks,
    writable: &Writable,
    report: &mut Report,
) {
    if !Store::in_use(repository).is_empty() {
        return;
    }
    let stores = Store::abandoned(repository).into_iter();
    for mut store in stores.filter(|store| store.state.is_waiting) {
        let shown = writable.show(&store.path);
        let merged = patiently(|| store.merge_held_gitlinks(Phase::Ended(gitlinks), writable));
        if let Err(error) = merged.and_then(|()| store.remove()) {
            report.problems.add(format!(
                "another run's new submodules are still in {shown}: {error}"
            ));
        }
    }
}

fn patiently(mut merge: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    for _ in 1..MERGE_ATTEMPTS {
        match merge() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => thread::sleep(RETRY_PAUSE),
            result => return result,
        }
    }
    merge()
}

fn bring_home(
    source: &Path,
    folder: &PrivateFolder,
    disarmer: &mut Disarmer,
    writable: &Writable,
    report: &mut Report,
) -> io::Result<()> {
    let private = Folder::open(source)?;
    private.grant_owner_access()?;
    let entries = private.entries()?;
    if entries.is_empty() {
        return Ok(());
    }
    let refuse = |why| io::Error::other(format!("{} {why}", writable.show(&folder.target)));
    let is_plain = folder.target.iter().all(|name| name != "..");
    if !is_plain || !writable.contains(&folder.target) {
        return Err(refuse("is not writable in this run"));
    }
    if folder.purpose == Purpose::Hooks {
        return save_changed_hooks(&private, &folder.target, writable, report);
    }
    if !disarmer.sweep_before_move(source, &folder.target, report) {
        return Err(refuse("could not be disarmed"));
    }
    let target = Folder::open(&folder.target)?;
    if target.has(".git") {
        return Err(refuse("was filled outside the run as well"));
    }
    // `.git` goes last, so that an attempt that is cut short can be taken up again.
    let mut names = Vec::from_iter(entries.iter().map(|entry| Path::new(&entry.name)));
    names.sort_by_key(|name| *name == Path::new(".git"));
    for name in names {
        private.rename(name, &target, name)?;
    }
    Ok(())
}

/// Puts each hook that the run changed beside the user's, where git does not run it.
fn save_changed_hooks(
    copy: &Folder,
    target: &Path,
    writable: &Writable,
    report: &mut Report,
) -> io::Result<()> {
    let original = Folder::open(target)?;
    tree::open_up(copy)?;
    for file in tree::differences(copy, Some(&original))? {
        let saved = tree::content(copy, &file)
            .is_some_and(|content| original.replace(disarmed_name(&file), &content).is_ok());
        let list = if saved {
            &mut report.disarmed
        } else {
            &mut report.dropped
        };
        list.add(writable.show(&target.join(file)));
    }
    Ok(())
}
