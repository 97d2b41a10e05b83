//! Refusing a container that the lock cannot hold, in the words of whoever started it.
//!
//! The daemon then checks the container's threads themselves, whatever their description says.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use rustix::thread::CapabilitySet;

use super::{
    command_line::CommandLine,
    engine_sockets,
    process::{DROPPED_CAPABILITY, Process},
    spec::Bundle,
};
use crate::{config::Config, runs::HARMLESS_CAPABILITIES};

/// An engine grants all of these at once only for `--privileged` or `--cap-add ALL`.
const SIGNS_OF_PRIVILEGE: [&str; 3] = ["CAP_NET_ADMIN", "CAP_SYS_ADMIN", "CAP_SYS_MODULE"];

/// A kind of namespace that a container must have to itself.
struct PrivateNamespace {
    kind: &'static str,
    /// What the namespace holds, for a message.
    contents: &'static str,
    /// The flag of Docker and Podman that shares it.
    flag: &'static str,
}

/// Through a shared loopback interface, or by tracing one, another process could act for the run.
const PRIVATE_NAMESPACES: [PrivateNamespace; 2] = [
    PrivateNamespace {
        kind: "network",
        contents: "network",
        flag: "--network",
    },
    PrivateNamespace {
        kind: "pid",
        contents: "processes",
        flag: "--pid",
    },
];

pub fn check_container(bundle: &Bundle) -> Result<()> {
    check_capabilities(&bundle.spec.process, "the container")?;
    for namespace in &PRIVATE_NAMESPACES {
        namespace.check(bundle)?;
    }
    if let Some((share, socket)) = engine_sockets::find_in(&bundle.shares)? {
        bail!(
            "the mount of {} gives the container an engine's socket, {}, with which it could start \
             a container that is not locked",
            share.path.display(),
            socket.display()
        );
    }
    Ok(())
}

impl PrivateNamespace {
    fn check(&self, bundle: &Bundle) -> Result<()> {
        let Self { contents, flag, .. } = self;
        let Some(namespace) = bundle.namespace(self.kind) else {
            bail!(
                "the container shares the host's {contents} (`{flag} host`), which the lock cannot hold"
            );
        };
        // A namespace that an engine has made for this container alone has no process yet.
        let is_another_containers = |path: &PathBuf| path.starts_with("/proc");
        ensure!(
            !namespace.path.as_ref().is_some_and(is_another_containers),
            "the container shares another container's {contents} (`{flag} container:NAME`, or a \
             pod), which the lock cannot hold"
        );
        Ok(())
    }
}

/// `subject` names the owner of `process`, for the error.
pub fn check_capabilities(process: &Process, subject: &str) -> Result<()> {
    let excess: BTreeSet<&str> = process
        .capabilities()
        .filter(|name| *name != DROPPED_CAPABILITY && !is_harmless(name))
        .collect();
    ensure!(
        !SIGNS_OF_PRIVILEGE.iter().all(|name| excess.contains(name)),
        "{subject} is privileged (`--privileged`), which the lock cannot hold"
    );
    ensure!(
        excess.is_empty(),
        "{subject} was given {} (`--cap-add`), which the lock cannot hold",
        Vec::from_iter(excess).join(", ")
    );
    Ok(())
}

fn is_harmless(name: &str) -> bool {
    let capability = name.strip_prefix("CAP_").and_then(CapabilitySet::from_name);
    capability.is_some_and(|capability| HARMLESS_CAPABILITIES.contains(capability))
}

/// The lock knows a socket by the cgroup in which it was made.
pub fn check_descriptors(line: &CommandLine) -> Result<()> {
    ensure!(
        line.option(&["preserve-fds"])
            .is_none_or(|count| count == "0"),
        "the container is handed open descriptors (`--preserve-fds`, or socket activation), and \
         the lock does not hold a socket from outside"
    );
    Ok(())
}

/// Otherwise the container could change what its next run may do.
pub fn check_settings_are_out_of_reach(
    bundle: &Bundle,
    policy: &Path,
    config: &Config,
) -> Result<()> {
    let mut settings = vec![
        std::path::absolute(policy)?,
        config.operators_folder(),
        config.policies_folder(),
        config.runtimes_folder(),
    ];
    settings.extend(config.file.clone());
    for setting in settings {
        // Whoever can replace a link on the way chooses the file too.
        let steps = setting.ancestors().filter_map(resolve_all_but_last);
        let places: Vec<PathBuf> = steps.chain(setting.canonicalize().ok()).collect();
        for share in bundle.shares.iter().filter(|share| share.writable) {
            let holds_a_place = places.iter().any(|place| place.starts_with(&share.path));
            ensure!(
                !holds_a_place && !share.path.starts_with(&setting),
                "through the mount of {}, the container could change {}, and so what its next run \
                 may do: mount it read-only, or keep that elsewhere",
                share.path.display(),
                setting.display()
            );
        }
    }
    Ok(())
}

/// Where the last name of `path` is stored, even if that name is a symbolic link.
fn resolve_all_but_last(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
