//! Merging refs. In a conflict the user's side stands, and the run's is saved under another name.

use std::io;

use super::{
    objects,
    pair::{Change, Pair, all_keys, record},
};
use crate::{
    text::quoted,
    workdir::{
        folder::{is_name_taken, unusable},
        git::format::refs::{HEAD, PACKED_REFS, RefStore, Refs, is_object_id, is_ref_value},
    },
};

/// Writes the run's first refs. One packed file is much faster to write than many loose ones.
pub fn seed(pair: &mut Pair) -> io::Result<()> {
    let refs = RefStore::new(&pair.outside).read_all()?;
    let mut packed = String::new();
    pair.inside.make_subfolder("refs")?;
    for (name, value) in &refs {
        if name != HEAD && is_object_id(value) {
            packed.push_str(&format!("{value} {name}\n"));
        } else {
            pair.inside.create(name, format!("{value}\n").as_bytes())?;
        }
    }
    // Git reads packed refs only in a repository, and not in a worktree's folder.
    if pair.outside.has("commondir") {
        for (value, name) in packed.lines().filter_map(|line| line.split_once(' ')) {
            pair.inside.create(name, format!("{value}\n").as_bytes())?;
        }
    } else {
        pair.inside.create(PACKED_REFS, packed.as_bytes())?;
    }
    pair.base.refs = refs;
    Ok(())
}

pub fn merge(pair: &mut Pair) -> io::Result<()> {
    let outside_folder = pair.outside.subfolder("")?;
    let inside_folder = pair.inside.subfolder("")?;
    let mut stores = Stores {
        outside: RefStore::new(&outside_folder),
        inside: RefStore::new(&inside_folder),
    };
    let mut outside = stores.outside.read_all()?;
    let mut inside = stores.inside.read_all()?;
    delete_packed(&mut stores.outside, &mut outside, &pair.base.refs, &inside)?;
    if pair.updates_inside() {
        delete_packed(&mut stores.inside, &mut inside, &pair.base.refs, &outside)?;
    }
    // The run wrote the objects before these refs, so none that they need is missed.
    objects::carry(pair)?;

    let mut names = Vec::from_iter(all_keys([&pair.base.refs, &outside, &inside]));
    // Deletions go first, as `a` may be in the way of `a/b`.
    names.sort_by_key(|name| !pair.base.refs.contains_key(name));
    for name in names {
        let result = merge_ref(
            pair,
            &mut stores,
            &name,
            outside.get(&name),
            inside.get(&name),
        );
        pair.settle(&name, result);
    }
    Ok(())
}

/// Takes all that the `other` side has deleted out of `packed-refs` at once, and rereads `refs`.
/// One by one, removing a remote would rewrite that file for each of its branches.
fn delete_packed(
    store: &mut RefStore,
    refs: &mut Refs,
    base: &Refs,
    other: &Refs,
) -> io::Result<()> {
    let mut deleted = Refs::new();
    for (name, value) in base {
        if !other.contains_key(name) && refs.get(name) == Some(value) {
            deleted.insert(name.clone(), value.clone());
        }
    }
    // After a failure, each ref is still tried by itself.
    if deleted.len() > 1 && store.remove_from_packed(&deleted).is_ok() {
        *refs = store.read_all()?;
    }
    Ok(())
}

struct Stores<'a> {
    outside: RefStore<'a>,
    inside: RefStore<'a>,
}

fn merge_ref(
    pair: &mut Pair,
    stores: &mut Stores,
    name: &str,
    outside: Option<&String>,
    inside: Option<&String>,
) -> io::Result<()> {
    let change = match Change::of(pair.base.refs.get(name), outside, inside) {
        Change::Conflict if outside.is_none() => Change::Inside,
        change => change,
    };
    let agreed = match change {
        Change::Agreed => outside,
        Change::Inside => {
            if !is_allowed(name, inside) {
                return Err(unusable("git could be misled by this ref"));
            }
            match stores.outside.update(name, outside, inside) {
                // Git cannot have both `a` and `a/b`.
                Err(error) if is_name_taken(&error) => return rescue(pair, stores, name, inside),
                result => result?,
            }
            inside
        }
        Change::Outside | Change::Conflict => {
            if change == Change::Conflict {
                rescue(pair, stores, name, inside)?;
            }
            if !pair.updates_inside() {
                return Ok(());
            }
            stores.inside.update(name, inside, outside)?;
            outside
        }
    };
    if pair.base.refs.get(name) != agreed {
        record(&mut pair.base.refs, name, agreed.cloned());
    }
    Ok(())
}

fn is_allowed(name: &str, value: Option<&String>) -> bool {
    // A replacement makes git show one commit in place of another, and would fool a review.
    let is_replacement = name.starts_with("refs/replace/");
    let passes_for_option = |text: &str| text.contains("/-");
    match value {
        Some(value) => {
            is_ref_value(value)
                && !is_replacement
                && !passes_for_option(name)
                && !passes_for_option(value)
        }
        None => name != HEAD,
    }
}

fn rescue(
    pair: &mut Pair,
    stores: &mut Stores,
    name: &str,
    value: Option<&String>,
) -> io::Result<()> {
    let Some(id) = value.filter(|value| is_object_id(value)) else {
        return Ok(());
    };
    // The next fetch brings these back.
    if name.starts_with("refs/remotes/") {
        return Ok(());
    }
    let short_name = name.strip_prefix("refs/").unwrap_or(name);
    let saved_name = format!("refs/postern/{short_name}-{}", &id[..8]);
    if !pair.outside.has(&saved_name) {
        stores.outside.update(&saved_name, None, Some(id))?;
    }
    pair.report.rescued.add(quoted(&saved_name));
    Ok(())
}
