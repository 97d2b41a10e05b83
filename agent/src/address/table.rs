//! Deciding whether an IP address may be dialled.

use std::net::IpAddr;

use ipnet::IpNet;

use super::special;

/// The ranges of an `allowAddresses` list, which open addresses that are refused by default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ranges(pub Vec<IpNet>);

impl Ranges {
    /// Whether these ranges open all that `range` would. A metadata address is opened only by
    /// listing exactly that address.
    pub fn covers(&self, range: IpNet) -> bool {
        let is_single_address = range.prefix_len() == range.max_prefix_len();
        if is_single_address && special::metadata_service(range.addr()).is_some() {
            return self.0.contains(&range);
        }
        self.0.iter().any(|listed| listed.contains(&range))
    }
}

/// The node's own address rules, which no policy can change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAddresses {
    /// The ranges that are never dialled.
    pub deny: Vec<IpNet>,
    /// The most that a policy may open. `None` sets no bound.
    pub openable: Option<Ranges>,
}

impl NodeAddresses {
    fn check_not_denied(&self, address: IpAddr) -> Result<(), AddressRefusal> {
        match self.deny.iter().find(|range| range.contains(&address)) {
            Some(range) => Err(AddressRefusal::Denied(*range)),
            None => Ok(()),
        }
    }

    fn lets_policies_open(&self, address: IpAddr) -> bool {
        match &self.openable {
            Some(openable) => openable.covers(address.into()),
            None => true,
        }
    }
}

const DENIED: &str = "it is in the node's denyAddresses";

/// The reason why an address may not be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressRefusal {
    #[error("{DENIED} ({0})")]
    Denied(IpNet),
    #[error("it is an IPv4 address written as IPv6")]
    Embedded,
    #[error("it is a metadata address ({0}), which only its exact address in allowAddresses opens")]
    Metadata(&'static str),
    #[error("it is in {0} ({1}), which allowAddresses does not open")]
    NotGlobal(IpNet, &'static str),
    #[error("it is the node's own, which allowAddresses does not open")]
    Own,
    #[error("it is not another container on one of the run's networks")]
    NotNeighbour,
    #[error("it is a neighbour's, and outside the node's allowAddresses")]
    NeighbourNotOpenable,
    #[error("it cannot be a Service's or a pod's")]
    NotService,
    #[error("it is outside the cluster, and a ceiling has allowed only the Service's name")]
    OutsideCluster,
}

impl AddressRefusal {
    /// Whether `detail` is the text of [`Self::Denied`], which no policy can lift.
    pub fn says_denied(detail: &str) -> bool {
        detail.starts_with(DENIED)
    }
}

/// Checks that a service whose policy opens the ranges `opened` may dial `address`, from a node
/// whose interfaces have the addresses `own_addresses`.
pub fn check_destination(
    mut address: IpAddr,
    opened: &Ranges,
    node: &NodeAddresses,
    own_addresses: &[IpAddr],
) -> Result<(), AddressRefusal> {
    node.check_not_denied(address)?;
    if let IpAddr::V6(ipv6) = address {
        // `to_ipv4` also takes `::1` for an embedded 0.0.0.1.
        if ipv6.to_ipv4().is_some() && !ipv6.is_loopback() {
            return Err(AddressRefusal::Embedded);
        }
        if let Some(target) = special::nat64_target(ipv6) {
            address = target.into();
            node.check_not_denied(address)?;
        }
    }

    if opened.covers(address.into()) && node.lets_policies_open(address) {
        return Ok(());
    }
    if let Some(name) = special::metadata_service(address) {
        return Err(AddressRefusal::Metadata(name));
    }
    if let Some((range, purpose)) = special::non_global_range(address) {
        return Err(AddressRefusal::NotGlobal(range, purpose));
    }
    if own_addresses.contains(&address) {
        return Err(AddressRefusal::Own);
    }
    Ok(())
}

/// Checks the address of a server that the node's owner has named, such as the audit archive. It may
/// be private, but Postern never asks a cloud for the machine's own credentials.
pub fn check_not_metadata(address: IpAddr) -> Result<(), AddressRefusal> {
    let translated = match address {
        IpAddr::V6(ipv6) => special::nat64_target(ipv6).map(IpAddr::V4),
        IpAddr::V4(_) => None,
    };
    match special::metadata_service(translated.unwrap_or(address.to_canonical())) {
        Some(name) => Err(AddressRefusal::Metadata(name)),
        None => Ok(()),
    }
}

/// Whether `address` is on the internet, and so needs no range opened.
pub fn is_public(address: IpAddr) -> bool {
    check_destination(address, &Ranges::default(), &NodeAddresses::default(), &[]).is_ok()
}

/// Checks the address of a Kubernetes Service, or of one of its pods. The node's `denyAddresses`
/// lists the cluster's ranges to keep other names out of them, so only a single address counts here.
pub fn check_service(address: IpAddr, node: &NodeAddresses) -> Result<(), AddressRefusal> {
    let exact = IpNet::from(address);
    if node.deny.contains(&exact) {
        return Err(AddressRefusal::Denied(exact));
    }
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address.to_ipv4().is_some(),
    };
    let is_special = is_link_local
        || address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || special::metadata_service(address).is_some();
    if is_special {
        return Err(AddressRefusal::NotService);
    }
    Ok(())
}

/// Checks what can be known of a neighbour's address without the container's networks.
pub fn check_neighbour(address: IpAddr, node: &NodeAddresses) -> Result<(), AddressRefusal> {
    node.check_not_denied(address)?;
    let IpAddr::V4(ipv4) = address else {
        return Err(AddressRefusal::NotNeighbour);
    };
    let is_special = ipv4.is_unspecified()
        || ipv4.is_loopback()
        || ipv4.is_link_local()
        || ipv4.is_multicast()
        || special::metadata_service(address).is_some();
    if is_special {
        return Err(AddressRefusal::NotNeighbour);
    }
    if !node.lets_policies_open(address) {
        return Err(AddressRefusal::NeighbourNotOpenable);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(list: &str) -> Ranges {
        Ranges(
            list.split_whitespace()
                .map(|range| range.parse().unwrap())
                .collect(),
        )
    }

    fn passes(address: &str, opened: &str, node: &NodeAddresses) -> bool {
        check_destination(
            address.parse().unwrap(),
            &ranges(opened),
            node,
            &["93.184.216.1".parse().unwrap()],
        )
        .is_ok()
    }

    #[test]
    fn no_special_address_passes_for_a_service_or_a_neighbour() {
        let node = NodeAddresses::default();
        for (address, is_service, is_neighbour) in [
            ("10.0.0.7", true, true),
            ("fd09::7", true, false),
            ("0.0.0.0", false, false),
            ("127.0.0.1", false, false),
            ("169.254.1.1", false, false),
            ("224.0.0.1", false, false),
            ("100.100.100.200", false, false),
            ("fe80::1", false, false),
            ("::ffff:10.0.0.7", false, false),
            ("fd00:ec2::254", false, false),
        ] {
            let address = address.parse().unwrap();
            let verdicts = [check_service, check_neighbour].map(|it| it(address, &node).is_ok());
            assert_eq!(verdicts, [is_service, is_neighbour], "{address}");
        }
    }

    #[test]
    fn the_nodes_own_servers_may_be_private_but_never_a_metadata_service() {
        for (address, is_allowed) in [
            ("10.0.0.7", true),
            ("127.0.0.1", true),
            ("169.254.169.254", false),
            ("::ffff:169.254.169.254", false),
            ("64:ff9b::a9fe:a9fe", false),
            ("fd00:ec2::254", false),
        ] {
            let checked = check_not_metadata(address.parse().unwrap());
            assert_eq!(checked.is_ok(), is_allowed, "{address}");
        }
    }

    #[test]
    fn only_global_addresses_pass_by_default() {
        let refused = "
            0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.1 100.127.255.255 127.0.0.2
            169.254.0.1 172.16.0.0 172.31.255.255 192.0.0.9 192.0.2.1 192.88.99.2 192.168.1.1
            198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.255 240.0.0.1
            255.255.255.255 168.63.129.16 93.184.216.1 :: ::1 ::ffff:8.8.8.8 ::8.8.8.8
            64:ff9b::a00:1 64:ff9b::a83f:8110 64:ff9b::5db8:d801 64:ff9b:1::1 100::1 1fff::1
            2001::1 2001:1ff::1 2001:db8::1 2002:a00:1:: 3fff::1 4000::1 5f00::1 fc00::1 fe80::1
            fec0::1 ff02::1";
        let global = "
            1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
            192.0.1.1 198.17.255.255 198.20.0.0 223.255.255.255 64:ff9b::808:808 2001:200::1
            2606:4700::1 3fff:1000::1";
        for (list, verdict) in [(refused, false), (global, true)] {
            for address in list.split_whitespace() {
                assert_eq!(
                    passes(address, "", &NodeAddresses::default()),
                    verdict,
                    "{address}"
                );
            }
        }
    }

    #[test]
    fn a_policy_opens_ranges_but_metadata_only_by_exact_address() {
        for (address, opened, verdict) in [
            ("10.4.0.7", "10.4.0.0/24", true),
            ("10.4.1.7", "10.4.0.0/24", false),
            ("64:ff9b::a04:7", "10.4.0.0/24", true),
            ("93.184.216.1", "93.184.216.1/32", true),
            ("::1", "::1/128", true),
            ("169.254.169.254", "169.254.0.0/16", false),
            ("168.63.129.16", "0.0.0.0/0", false),
            ("fd00:ec2::254", "fd00::/8", false),
            ("64:ff9b::a9fe:a9fe", "::/0 0.0.0.0/0", false),
            ("169.254.169.254", "169.254.169.254/32", true),
            ("::ffff:10.4.0.7", "::/0 10.0.0.0/8", false),
        ] {
            assert_eq!(
                passes(address, opened, &NodeAddresses::default()),
                verdict,
                "{address} in {opened}"
            );
        }
    }

    #[test]
    fn the_node_has_the_last_word() {
        let node = NodeAddresses {
            deny: ranges("10.4.0.9/32 8.8.8.0/24").0,
            openable: Some(ranges("10.4.0.0/16 169.254.0.0/16")),
        };
        for (address, opened, verdict) in [
            ("10.4.0.8", "10.0.0.0/8", true),
            ("10.4.0.9", "10.4.0.9/32", false),
            ("10.5.0.1", "10.0.0.0/8", false),
            ("8.8.8.8", "", false),
            ("64:ff9b::808:808", "", false),
            ("169.254.169.254", "169.254.169.254/32", false),
        ] {
            assert_eq!(
                passes(address, opened, &node),
                verdict,
                "{address} in {opened}"
            );
        }
    }
}
