//! Refusing a container that the lock cannot hold, in the words of whoever started it.
//!
//! The daemon then checks the container's threads themselves, whatever their description says.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::thread::CapabilitySet;

use super::{
    command_line::CommandLine,
    process::{DROPPED_CAPABILITY, Process},
    spec::Bundle,
};
use crate::runs::HARMLESS_CAPABILITIES;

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
