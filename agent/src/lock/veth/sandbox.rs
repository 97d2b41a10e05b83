//! Finding the veth through which a sandbox's frames reach the node.

use std::{io, net::IpAddr, os::fd::BorrowedFd};

use postern_common::MacAddress;

use super::filters;
use crate::{
    netlink::{
        Netlink,
        interfaces::{self, Interface, LOOPBACK_INDEX},
    },
    network_namespace::in_network_namespace,
    sys,
};

/// A veth that is the only way out of a sandbox's network namespace, and that ends on the node.
pub struct SandboxVeth {
    /// The index of the node's end.
    pub(super) ifindex: u32,
    /// The hardware address of the sandbox's end.
    pub(super) mac: MacAddress,
    pub netns_cookie: u64,
    /// Empty once the sandbox has started, as gVisor then takes the addresses off the interface.
    pub addresses: Vec<IpAddr>,
}

/// The reason why the lock cannot hold a sandbox's network.
#[derive(Debug, thiserror::Error)]
pub enum UnsupportedNetwork {
    #[error(
        "gVisor's own network stack needs exactly one interface besides loopback, and the sandbox \
         has {0}"
    )]
    InterfaceCount(usize),
    #[error("the sandbox's interface `{0}` is not a veth that ends in Postern's network namespace")]
    NotANodeVeth(String),
    #[error("the sandbox's veth has been replaced since it was locked: start the container anew")]
    Replaced,
    #[error("the sandbox's interfaces cannot be inspected")]
    CannotInspect(#[from] io::Error),
}

impl SandboxVeth {
    pub fn find(namespace: BorrowedFd) -> Result<Self, UnsupportedNetwork> {
        let mut inside = in_network_namespace(namespace, Netlink::open)?;
        let mut candidates = Interface::all(&mut inside)?;
        // Each tunnel module puts an interface in every namespace. It is down, so gVisor skips it.
        candidates.retain(|it| it.index != LOOPBACK_INDEX && (it.is_up || it.is_veth));
        let [interface] = candidates.as_slice() else {
            return Err(UnsupportedNetwork::InterfaceCount(candidates.len()));
        };
        let (Some(ifindex), Some(mac)) = (node_end(interface, namespace)?, interface.mac) else {
            return Err(UnsupportedNetwork::NotANodeVeth(interface.name.clone()));
        };
        Ok(Self {
            ifindex,
            mac,
            netns_cookie: sys::netns_cookie(&inside)?,
            addresses: interface.addresses(&mut inside)?,
        })
    }

    /// Checks that the lock's filters are the first to see this veth's frames.
    pub fn check_is_locked(&self) -> Result<(), UnsupportedNetwork> {
        if !filters::are_first(&mut Netlink::open()?, self.ifindex)? {
            return Err(UnsupportedNetwork::Replaced);
        }
        Ok(())
    }
}

/// The index of the other end of `interface`, if that end is on the node.
///
/// An index means something only within one namespace. So the node's interface with that index
/// must also name `interface`, in `namespace`, as its own other end.
fn node_end(interface: &Interface, namespace: BorrowedFd) -> io::Result<Option<u32>> {
    let Some(index) = interface.peer_index.filter(|_| interface.is_veth) else {
        return Ok(None);
    };
    let mut node = Netlink::open()?;
    let end = match Interface::at(&mut node, index) {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
        found => found?,
    };
    let namespace_id = interfaces::namespace_id(&mut node, namespace)?;
    let leads_back = end.is_veth
        && end.peer_index == Some(interface.index)
        && namespace_id.is_some()
        && end.peer_namespace == namespace_id;
    Ok(leads_back.then_some(index))
}
