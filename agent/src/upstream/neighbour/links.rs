//! Reading a container's networks from the kernel. A run has no capability with which to change
//! its addresses or routes.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use crate::{
    address::Neighbourhood,
    netlink::{Netlink, interfaces::Interface},
};

/// Describes this thread's network namespace, on a node that has the addresses `on_node`.
pub(super) fn read(on_node: &[IpAddr]) -> io::Result<Neighbourhood> {
    let routes = fs::read_to_string("/proc/thread-self/net/route")?;
    let ipv4_only = |address: &IpAddr| match address {
        IpAddr::V4(address) => Some(*address),
        IpAddr::V6(_) => None,
    };
    // A link of another kind, such as macvlan, has other machines on it and not only containers.
    let mut veths = Interface::all(&mut Netlink::open()?)?;
    veths.retain(|interface| interface.is_veth);
    let is_on_veth =
        |it: &InterfaceAddress| veths.iter().any(|veth| veth.name == it.interface_name);
    Ok(Neighbourhood {
        links: getifaddrs()?
            .filter(is_on_veth)
            .filter_map(link_of)
            .collect(),
        gateways: parse_gateways(&routes)?,
        node: on_node.iter().filter_map(ipv4_only).collect(),
    })
}

fn link_of(interface: InterfaceAddress) -> Option<Ipv4Net> {
    let address = interface.address?.as_sockaddr_in()?.ip();
    let netmask = interface.netmask?.as_sockaddr_in()?.ip();
    Ipv4Net::with_netmask(address, netmask).ok()
}

/// After a heading, each line is a route. Its third column is the gateway, or zero, as the
/// hexadecimal number that the address's bytes make on this machine.
fn parse_gateways(routes: &str) -> io::Result<Vec<Ipv4Addr>> {
    let mut gateways = Vec::new();
    for route in routes.lines().skip(1) {
        let column = route.split_whitespace().nth(2).unwrap_or_default();
        let number = u32::from_str_radix(column, 16).map_err(io::Error::other)?;
        if number != 0 {
            gateways.push(Ipv4Addr::from(number.to_ne_bytes()));
        }
    }
    Ok(gateways)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gateways_are_read_from_the_routing_table() {
        let gateway = u32::from_ne_bytes([172, 18, 0, 1]);
        let routes = format!(
            "Iface\tDestination\tGateway\tFlags\n\
             eth0\t00000000\t{gateway:08X}\t0003\n\
             eth0\t000012AC\t00000000\t0001\n"
        );
        let expected = [Ipv4Addr::new(172, 18, 0, 1)];
        assert_eq!(parse_gateways(&routes).unwrap(), expected);
        assert!(parse_gateways("Iface\neth0\n").is_err());
    }
}
