//! Gives each package registry its preset, in place of a rule for each package.

use std::collections::BTreeSet;

use super::{
    discovered_hosts::{DiscoveredHost, DiscoveredHosts},
    host_activity::HostActivity,
    registries::{are_downloads_of, candidate_presets},
};
use crate::{
    policy::{BoundPolicy, Transport, spec::PresetSpec},
    rules::{RequestLine, Target},
};

/// A registry seldom has more than one. A preset's list may have 32.
const MAX_DOWNLOAD_HOSTS: usize = 8;

/// Sets `preset` on each registry, and removes from every host the paths that a preset covers.
pub fn use_registry_presets(activities: &mut [HostActivity], discovered: &DiscoveredHosts) {
    for index in 0..activities.len() {
        let Some(mut preset) = best_preset(&activities[index], discovered) else {
            continue;
        };
        let download_hosts: Vec<String> = activities
            .iter()
            .filter(|other| is_download_host(other, &preset))
            .map(|other| other.host.authority.to_string())
            .map(|host| host.strip_suffix(":443").unwrap_or(&host).to_owned())
            .take(MAX_DOWNLOAD_HOSTS)
            .collect();
        preset.download_hosts = (!download_hosts.is_empty()).then_some(download_hosts);

        let Some(policy) = discovered.with_preset(&activities[index].host, &preset) else {
            continue;
        };
        activities[index].preset = Some(preset);
        for activity in activities.iter_mut() {
            for (method, paths) in &mut activity.paths_by_method {
                paths.retain(|path| !allows(&policy, &activity.host, method, path));
            }
        }
    }
}

/// The preset that covers the most of what the run fetched from the host, if any covers some.
fn best_preset(activity: &HostActivity, discovered: &DiscoveredHosts) -> Option<PresetSpec> {
    let paths = fetched_paths(activity)?;
    let mut best = None;
    let mut most_covered = 0;
    for preset in candidate_presets(paths) {
        let Some(policy) = discovered.with_preset(&activity.host, &preset) else {
            continue;
        };
        let is_covered = |path: &&String| allows(&policy, &activity.host, "GET", path);
        let covered = paths.iter().filter(is_covered).count();
        if covered > most_covered {
            most_covered = covered;
            best = Some(preset);
        }
    }
    best
}

fn is_download_host(activity: &HostActivity, preset: &PresetSpec) -> bool {
    activity.host.transport == Transport::Https
        && fetched_paths(activity).is_some_and(|paths| are_downloads_of(preset, paths))
}

fn fetched_paths(activity: &HostActivity) -> Option<&BTreeSet<String>> {
    let paths = activity.paths_by_method.get("GET");
    paths.filter(|_| activity.is_reachable)
}

fn allows(policy: &BoundPolicy, host: &DiscoveredHost, method: &str, path: &str) -> bool {
    let Ok(method) = method.parse() else {
        return false;
    };
    let Ok(target) = Target::from_client(&method, path, None) else {
        return false;
    };
    let line = RequestLine {
        tls: host.transport == Transport::Https,
        authority: host.authority.clone(),
        method,
        target,
    };
    policy.decide(&line).is_ok()
}
