//! Carrying a run's new objects to the real repository.
//!
//! The run reads the real objects as an alternate, and writes to a folder of its own. If it could
//! write to the real folder, a `chmod 0` there would make git pass over the repository, and take
//! the work tree for a bare one.

use std::{io, path::Path};

use super::pair::Pair;
use crate::{
    files::if_present,
    workdir::{folder::busy, git::rules::files::is_object_file, tree},
};

/// Links each object that the real repository lacks. Nothing there is replaced or removed.
///
/// Every call looks at every object, because `git gc` outside may have pruned one that was carried
/// before anything referred to it.
pub fn carry(pair: &Pair) -> io::Result<()> {
    let holds_objects = |path: &Path| path.starts_with("objects") || path.starts_with("lfs");
    let mut paths: Vec<_> = tree::list(&pair.inside, holds_objects)?
        .into_keys()
        .filter(|path| path.to_str().is_some_and(is_object_file))
        .collect();
    // Git finds a pack by its `.idx` file, and then expects the rest.
    paths.sort_by_key(|path| path.extension().is_some_and(|it| it == "idx"));
    for path in paths {
        if !pair.outside.has(&path) {
            match if_present(pair.inside.hard_link(&path, &pair.outside)) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
                Err(error) => return Err(error),
                // A repack has just moved it to a pack that the listing may lack.
                Ok(None) => return Err(busy()),
                Ok(Some(())) => {}
            }
        }
    }
    Ok(())
}
