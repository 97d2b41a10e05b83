//! Refusing a container whose mounts give it power over the lock, or over its own next start.
//!
//! The daemon refuses a mount that has a secret, as only the daemon knows the run's policy.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Result, bail};

use super::engine_sockets;
use crate::{config::Config, lock::BPFFS, sandbox::Share};

/// Where Docker and Podman are told which program each runtime is.
const ENGINE_SETTINGS: [&str; 2] = ["/etc/containers", "/etc/docker"];

/// A read-only mount is no help here, as it keeps nobody from using a socket or a pinned map.
pub fn check_controls_are_hidden(shares: &[Share], config: &Config) -> Result<()> {
    if let Some((share, socket)) = engine_sockets::find_in(shares)? {
        bail!(
            "the mount of {} gives the container an engine's socket, {}, with which it could start \
             a container that is not locked",
            share.path.display(),
            socket.display()
        );
    }
    for control in [&config.socket, &config.sandbox_socket(), Path::new(BPFFS)] {
        let control = resolve_all_but_last(control).unwrap_or(control.to_owned());
        let overlaps = |it: &&Share| control.starts_with(&it.path) || it.path.starts_with(&control);
        if let Some(share) = shares.iter().find(overlaps) {
            bail!(
                "the mount of {} gives the container {}, by which its lock is controlled",
                share.path.display(),
                control.display()
            );
        }
    }
    Ok(())
}

/// `runtime` is the wrapped runtime, and `engine_folder` is where the engine keeps the container.
pub fn check_next_start_is_out_of_reach(
    shares: &[Share],
    runtime: &Path,
    engine_folder: &Path,
    config: &Config,
) -> Result<()> {
    let mut settings = vec![
        config.operators_folder(),
        config.policies_folder(),
        config.runtimes_folder(),
        env::current_exe()?,
    ];
    settings.extend(config.file.clone());
    settings.extend(ENGINE_SETTINGS.map(PathBuf::from));
    // A bare name is looked up in `PATH`, and `postern setup` never writes one.
    settings.extend(runtime.is_absolute().then(|| runtime.to_owned()));
    for setting in settings {
        check_cannot_change(shares, &setting)?;
    }
    // The container's own `/etc/hosts` is inside this folder, so only the folder as a whole counts.
    check_cannot_replace(shares, engine_folder)
}

/// Checks that no writable mount has `setting`, or a part of it.
pub fn check_cannot_change(shares: &[Share], setting: &Path) -> Result<()> {
    let setting = path::absolute(setting)?;
    check_cannot_replace(shares, &setting)?;
    let resolved = setting.canonicalize().unwrap_or(setting.clone());
    refuse_writable(shares, &setting, |mounted| mounted.starts_with(&resolved))
}

fn check_cannot_replace(shares: &[Share], setting: &Path) -> Result<()> {
    // Whoever can replace a link on the way chooses the file too.
    let steps = setting.ancestors().filter_map(resolve_all_but_last);
    let places: Vec<PathBuf> = steps.chain(setting.canonicalize().ok()).collect();
    refuse_writable(shares, setting, |mounted| {
        places.iter().any(|place| place.starts_with(mounted))
    })
}

fn refuse_writable(
    shares: &[Share],
    setting: &Path,
    reaches_setting: impl Fn(&Path) -> bool,
) -> Result<()> {
    let mut writable = shares.iter().filter(|share| share.writable);
    if let Some(share) = writable.find(|share| reaches_setting(&share.path)) {
        bail!(
            "through the mount of {}, the container could change {}, and so what its next run may \
             do: mount it read-only, or keep that elsewhere",
            share.path.display(),
            setting.display()
        );
    }
    Ok(())
}

/// Where the last name of `path` is stored, even if that name is a symbolic link.
fn resolve_all_but_last(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
