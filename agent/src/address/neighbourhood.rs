//! Deciding which addresses on a container's networks are other containers.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::{AddressRefusal, NodeAddresses, check_neighbour};

/// A container's IPv4 networks at one moment.
pub struct Neighbourhood {
    /// Each of the container's own addresses, with the prefix length of its network.
    pub links: Vec<Ipv4Net>,
    pub gateways: Vec<Ipv4Addr>,
    /// The addresses of the node's interfaces, among which are the networks' bridges.
    pub node: Vec<Ipv4Addr>,
}

/// Who may connect to a container's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Peers {
    /// The machine that runs the container, as through `docker run -p 127.0.0.1:8080:8080`.
    Node,
    /// The other containers on its networks.
    Neighbours,
    /// Whoever can reach the port, such as other machines through `docker run -p 8080:8080`.
    Anyone,
}

impl Neighbourhood {
    /// Checks that `address` is another container's, and that the node lets it be dialled.
    pub fn check(&self, address: Ipv4Addr, node: &NodeAddresses) -> Result<(), AddressRefusal> {
        let is_on_a_link = self.links.iter().any(|link| link.contains(&address));
        if !is_on_a_link || self.reserved().any(|reserved| reserved == address) {
            return Err(AddressRefusal::NotNeighbour);
        }
        check_neighbour(IpAddr::V4(address), node)
    }

    /// The node's side of each network.
    pub fn node_addresses_on_links(&self) -> impl Iterator<Item = Ipv4Addr> {
        let is_on_a_link =
            |address: &Ipv4Addr| self.links.iter().any(|link| link.contains(address));
        self.node.iter().copied().filter(is_on_a_link)
    }

    /// The source addresses of `peers`.
    pub fn ranges_of(&self, peers: Peers) -> Vec<Ipv4Net> {
        match peers {
            Peers::Anyone => vec![Ipv4Net::default()],
            // A connection that the firewall forwards keeps whichever address it started from.
            Peers::Node => {
                let addresses = self.node.iter().filter(|address| !address.is_loopback());
                addresses.copied().map(Ipv4Net::from).collect()
            }
            Peers::Neighbours => {
                let mut ranges: Vec<Ipv4Net> = self.links.iter().map(Ipv4Net::trunc).collect();
                for reserved in self.reserved() {
                    let without_it = |range| without(range, reserved);
                    ranges = ranges.into_iter().flat_map(without_it).collect();
                }
                ranges
            }
        }
    }

    /// The addresses that are no neighbour's, even if they are on a link.
    fn reserved(&self) -> impl Iterator<Item = Ipv4Addr> {
        let of_link = |link: &Ipv4Net| [link.addr(), link.network(), link.broadcast()];
        let of_links = self.links.iter().flat_map(of_link);
        of_links.chain(self.gateways.iter().chain(&self.node).copied())
    }
}

/// The ranges that hold all of `range` but `address`.
fn without(range: Ipv4Net, address: Ipv4Addr) -> Vec<Ipv4Net> {
    if !range.contains(&address) {
        return vec![range];
    }
    // A single address has no halves.
    let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
    halves.flat_map(|half| without(half, address)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Ranges;

    fn neighbourhood() -> Neighbourhood {
        let links = ["172.18.0.2/24", "10.5.0.9/24", "169.254.169.2/24"];
        let node = ["127.0.0.1", "10.5.0.1", "192.168.1.4"];
        Neighbourhood {
            links: links.map(|link| link.parse().unwrap()).into(),
            gateways: vec!["172.18.0.1".parse().unwrap()],
            node: node.map(|address| address.parse().unwrap()).into(),
        }
    }

    #[test]
    fn only_another_container_on_a_link_is_a_neighbour() {
        let any = NodeAddresses::default();
        let bounded = NodeAddresses {
            deny: vec!["172.18.0.4/32".parse().unwrap()],
            openable: Some(Ranges(vec!["172.16.0.0/12".parse().unwrap()])),
        };
        for (address, node, is_neighbour, what) in [
            ("172.18.0.3", &any, true, "a container"),
            ("10.5.0.2", &any, true, "one on the second network"),
            ("172.18.0.2", &any, false, "the container itself"),
            ("172.18.0.1", &any, false, "the gateway"),
            ("10.5.0.1", &any, false, "the node, with no route"),
            ("172.18.0.0", &any, false, "the network"),
            ("172.18.0.255", &any, false, "its broadcast address"),
            ("172.18.1.3", &any, false, "another network"),
            ("93.184.216.2", &any, false, "a public host"),
            ("127.0.0.1", &any, false, "loopback"),
            ("169.254.169.254", &any, false, "metadata, on a link"),
            ("172.18.0.3", &bounded, true, "within allowAddresses"),
            ("10.5.0.2", &bounded, false, "outside allowAddresses"),
            ("172.18.0.4", &bounded, false, "in denyAddresses"),
        ] {
            let checked = neighbourhood().check(address.parse().unwrap(), node);
            assert_eq!(checked.is_ok(), is_neighbour, "{what}");
        }
    }

    #[test]
    fn each_kind_of_peer_has_exactly_its_addresses() {
        let [node, neighbours, anyone] = [Peers::Node, Peers::Neighbours, Peers::Anyone]
            .map(|peers| neighbourhood().ranges_of(peers));
        let holds = |ranges: &[Ipv4Net], address| ranges.iter().any(|it| it.contains(&address));

        for last in 0..=u8::MAX {
            let address = Ipv4Addr::new(10, 5, 0, last);
            let is_neighbour = ![0, 1, 9, 255].contains(&last);
            assert_eq!(holds(&neighbours, address), is_neighbour, "{address}");
            assert_eq!(holds(&node, address), last == 1, "{address}");
            assert!(holds(&anyone, address));
        }
        let on_the_lan = Ipv4Addr::new(192, 168, 1, 4);
        assert!(holds(&node, on_the_lan) && !holds(&neighbours, on_the_lan));
        assert!(!holds(&neighbours, Ipv4Addr::new(172, 18, 0, 1)));
    }
}
