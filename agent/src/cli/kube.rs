//! `postern kube`: the commands that the Helm chart runs.

use std::{fs::File, os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{arguments::PathArguments, output::print_json, runtime::start_runtime};
use crate::{config::Config, daemon, kubernetes, lock};

/// The subcommands of `postern kube`.
#[derive(Subcommand)]
pub enum Command {
    /// Start the daemon, which also locks this node's pods in governed namespaces
    Node {
        /// This node's name
        #[arg(long, env = "POSTERN_NODE")]
        name: String,
    },
    /// Serve the admission webhooks, and keep the status of Postern's resources up to date
    Admission {
        /// The image for the gate, the init container that is added to each pod
        #[arg(long)]
        image: String,
        /// A runtime class whose pods run under gVisor. May be repeated
        #[arg(long = "gvisor-runtime-class", value_name = "NAME")]
        gvisor_runtime_classes: Vec<String>,
    },
    /// Wait until this pod is locked. This is a pod's first init container
    Gate,
    /// Print the custom resource definitions
    Crds,
}

pub fn kube(command: Command, paths: &PathArguments) -> Result<()> {
    match command {
        Command::Node { name } => serve_node(name, paths),
        Command::Admission {
            image,
            gvisor_runtime_classes,
        } => {
            let tokio_runtime = start_runtime()?;
            let config = load_cluster_config(paths)?;
            let gvisor_classes = kubernetes::GvisorClasses(gvisor_runtime_classes);
            tokio_runtime.block_on(kubernetes::serve_admission(image, gvisor_classes, config))
        }
        Command::Gate => kubernetes::pass_gate(),
        Command::Crds => print_json(&kubernetes::definitions()),
    }
}

fn serve_node(name: String, paths: &PathArguments) -> Result<()> {
    // This has to come before any thread starts.
    enter_host_cgroup_namespace()?;
    ensure!(
        lock::is_bpffs_mounted()?,
        "the node has no bpffs at /sys/fs/bpf, so no lock would outlive this container"
    );
    let runtime = start_runtime()?;
    let agent = Arc::new(runtime.block_on(kubernetes::Agent::connect(name))?);
    daemon::serve(&runtime, || load_cluster_config(paths), Some(agent))
}

/// A container's own cgroup namespace hides the other pods.
fn enter_host_cgroup_namespace() -> Result<()> {
    let namespace =
        File::open("/proc/1/ns/cgroup").context("the daemon needs hostPID and CAP_SYS_PTRACE")?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ControlGroup))
        .context("the daemon needs CAP_SYS_ADMIN")
}

/// In a cluster, a policy never opens an address range that the configuration does not list, so no
/// list means an empty list.
fn load_cluster_config(paths: &PathArguments) -> Result<Config> {
    let mut config = paths.load_config()?;
    config.addresses.openable.get_or_insert_default();
    Ok(config)
}
