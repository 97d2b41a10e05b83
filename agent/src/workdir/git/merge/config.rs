//! Merging a configuration file, key by key.

use std::io;

use super::pair::{Change, Pair, all_keys, record};
use crate::{
    text::quoted,
    workdir::{
        folder::{busy, unusable},
        git::{
            format::config::{Config, MAX_CONFIG_BYTES, Values},
            masks::without_login,
            rules::settings,
        },
    },
};

/// Each change takes a pass over the whole file.
const MAX_CHANGED_KEYS: usize = 2_000;

/// Writes the run's first version of `file`.
pub fn seed(pair: &mut Pair, file: &str) -> io::Result<()> {
    let shown = pair.base.masks.config(&Config::read(&pair.outside, file)?);
    if pair.outside.has(file) {
        pair.inside.create(file, &shown.to_bytes())?;
        pair.base.configs.insert(file.into(), shown.values());
    }
    Ok(())
}

pub fn merge(pair: &mut Pair, file: &str) -> io::Result<()> {
    if !pair.inside.has(file) {
        return Ok(());
    }
    let old_outside = Config::read(&pair.outside, file)?;
    let old_inside = Config::read(&pair.inside, file)?;
    let outside_values = pair.base.masks.config(&old_outside).values();
    let inside_values = old_inside.values();

    let mut outside = old_outside.clone();
    let mut inside = old_inside.clone();
    let mut base = pair.base.configs.get(file).cloned().unwrap_or_default();
    let keys = all_keys([&base, &outside_values, &inside_values]);
    let is_changed = |key: &&String| inside_values.get(*key) != base.get(*key);
    if keys.iter().filter(is_changed).count() > MAX_CHANGED_KEYS {
        return Err(unusable("too many settings have changed"));
    }
    for key in keys {
        let outside_value = outside_values.get(&key);
        let inside_value = inside_values.get(&key);
        let agreed = match Change::of(base.get(&key), outside_value, inside_value) {
            Change::Agreed => outside_value,
            Change::Inside if may_change(pair, &key, &inside_values, &outside_values) => {
                outside.set(&key, inside_value.map_or(&[], Vec::as_slice));
                report_remote(pair, &key, inside_value);
                inside_value
            }
            Change::Inside => {
                pair.drop_item(&without_login(&key));
                continue;
            }
            Change::Outside | Change::Conflict if pair.updates_inside() => {
                inside.set(&key, outside_value.map_or(&[], Vec::as_slice));
                outside_value
            }
            Change::Outside | Change::Conflict => continue,
        };
        record(&mut base, &key, agreed.cloned());
    }

    // The next run has to read this file, to find the hooks that it must protect.
    if outside.to_bytes().len() as u64 > MAX_CONFIG_BYTES {
        return Err(unusable("the settings are too large"));
    }

    let mut writes = Vec::new();
    for (folder, old, new) in [
        (&pair.outside, old_outside, outside),
        (&pair.inside, old_inside, inside),
    ] {
        if old.values() != new.values() {
            let lock = folder.lock(file)?;
            if Config::read(folder, file)?.to_bytes() != old.to_bytes() {
                return Err(busy());
            }
            writes.push((folder, new, lock));
        }
    }
    for (folder, new, _lock) in writes {
        folder.replace(file, &new.to_bytes())?;
    }
    pair.base.configs.insert(file.into(), base);
    Ok(())
}

/// Whether the real file may take the values that the run gave to `key`.
fn may_change(pair: &Pair, key: &str, inside: &Values, outside: &Values) -> bool {
    let Some(values) = inside.get(key) else {
        // Without its URL, a remote's name means a folder in which the run could still plant hooks.
        let must_wait = settings::is_url_key(key) && !pair.has_ended();
        return settings::is_removable(key) && !must_wait;
    };
    let has_url = |remote: &str| {
        let key = format!("remote.{remote}.url");
        let is_allowed = |url: &String| settings::is_allowed(&key, url, false);
        let new_urls = inside.get(&key);
        outside.contains_key(&key) || new_urls.is_some_and(|urls| urls.iter().all(is_allowed))
    };
    values.iter().all(|value| {
        if key == "core.worktree" {
            // Until the end, the run could put a link in the work tree's place.
            let is_allowed = settings::is_allowed_work_tree(&pair.path, value, pair.writable);
            return is_allowed && pair.has_ended() && !outside.contains_key(key);
        }
        settings::is_allowed(key, value, pair.base.is_new)
            && settings::named_remote(key, value).is_none_or(has_url)
    })
}

/// The user's next push goes there, so the user should know.
fn report_remote(pair: &mut Pair, key: &str, values: Option<&Vec<String>>) {
    if !key.starts_with("remote.") || !settings::is_url_key(key) || pair.base.is_new {
        return;
    }
    for url in values.into_iter().flatten() {
        let setting = format!("{} = {}", quoted(key), quoted(&without_login(url)));
        pair.report.remotes.add(setting);
    }
}
