//! How an origin is found and trusted: the `upstream` key of a service or a credential.

use std::net::IpAddr;

use ipnet::IpNet;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::{neighbour, spec::UpstreamSpec};
use crate::{
    address::{self, AddressRefusal, Host, LOCALHOST_ADDRESSES, NodeAddresses, Ranges},
    document::{Diagnostics, FieldPath, ValueError},
    text::quoted,
};

/// The settings for reaching one origin: its addresses, and the CAs that may vouch for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Fixed addresses. If there are any, DNS is not asked.
    pub addresses: Vec<IpAddr>,
    /// Ranges that the address table would refuse, and that this origin may be in.
    pub allowed_ranges: Ranges,
    /// Root certificates. If there are any, the node's roots are not trusted.
    pub roots: Vec<CertificateDer<'static>>,
    /// Whether the origin is another container, which is found on the run's own networks.
    pub is_neighbour: bool,
    /// Set if the origin is a Kubernetes Service.
    pub service: Option<ServiceRoute>,
    /// Whether public addresses are refused. A tenant can point a Service's name anywhere, by
    /// `ExternalName` or with endpoints of their own, and a ceiling has judged only the name.
    pub stays_in_cluster: bool,
}

/// How a Kubernetes Service is found, whichever of its names a client uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRoute {
    /// Its name as the policy has it, for the node's DNS servers if there are no `addresses`.
    pub host: Host,
    /// `None` if the cluster has no such Service, or it is only another name for a host.
    pub addresses: Option<Vec<IpAddr>>,
    /// Whether the addresses are pods', and not cluster IPs.
    pub is_headless: bool,
    /// Whether it may be dialled from the pod's own network, with no range opened.
    pub is_open: bool,
}

impl ServiceRoute {
    /// Checks an address that is to be dialled from the pod's own network.
    pub fn check_address(
        &self,
        address: IpAddr,
        node: &NodeAddresses,
        own_addresses: &[IpAddr],
    ) -> Result<(), AddressRefusal> {
        // A pod with `hostNetwork` has the node's address. In IPVS mode, so has each cluster IP.
        if self.is_headless && own_addresses.contains(&address) {
            return Err(AddressRefusal::Own);
        }
        address::check_service(address, node)
    }
}

impl Route {
    /// Reports each mistake in `spec`, and returns what could be read.
    pub(super) fn read(
        spec: &UpstreamSpec,
        node: &NodeAddresses,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        neighbour::check_combinations(spec, field, diagnostics);
        let mut route = Self {
            is_neighbour: spec.neighbour,
            ..Self::default()
        };
        for (index, text) in spec.allow_addresses.iter().enumerate() {
            let field = field.key("allowAddresses").item(index);
            let Some(range) = diagnostics.check(&field, parse_range(text)) else {
                continue;
            };
            if let Some(openable) = &node.openable
                && !openable.covers(range)
            {
                let problem = format!("the node does not let policies open {range}");
                diagnostics.add(&field, problem, "ask the node's owner");
            }
            route.allowed_ranges.0.push(range);
        }

        route.addresses =
            diagnostics.parse_each(&field.key("addresses"), &spec.addresses, |text| {
                route.check_fixed_address(parse_address(text)?, node)
            });

        if spec.ca_file.is_some() {
            diagnostics.add(
                &field.key("caFile"),
                "no file can be read here",
                "put the certificates inline, under `ca`",
            );
        }
        if let Some(roots) =
            diagnostics.parse_optional(&field.key("ca"), &spec.ca, parse_certificates)
        {
            route.roots = roots;
        }
        route
    }

    /// This route for the host `localhost`, which needs no DNS. Without fixed addresses, it leads
    /// to those of 127.0.0.1 and ::1 that it opens, so that opening one of them is enough.
    pub(super) fn for_localhost(&self) -> Self {
        let mut route = self.clone();
        if route.addresses.is_empty() {
            let is_opened = |address: &IpAddr| self.allowed_ranges.covers((*address).into());
            route.addresses = LOCALHOST_ADDRESSES.into_iter().filter(is_opened).collect();
        }
        route
    }

    /// Whether [`Self::read`] would find no mistake in `spec`.
    pub(super) fn is_valid(spec: &UpstreamSpec, node: &NodeAddresses) -> bool {
        let mut diagnostics = Diagnostics::default();
        Self::read(spec, node, &FieldPath::root(), &mut diagnostics);
        diagnostics.finish(()).is_ok()
    }

    /// Checks that the origin may be at `address`, on a node that has `own_addresses`. Dialling a
    /// neighbour also checks that the address is on one of the container's networks.
    pub fn check_address(
        &self,
        address: IpAddr,
        node: &NodeAddresses,
        own_addresses: &[IpAddr],
    ) -> Result<(), AddressRefusal> {
        if self.stays_in_cluster && address::is_public(address) {
            return Err(AddressRefusal::OutsideCluster);
        }
        if !self.is_neighbour {
            return address::check_destination(address, &self.allowed_ranges, node, own_addresses);
        }
        if own_addresses.contains(&address) {
            return Err(AddressRefusal::NotNeighbour);
        }
        address::check_neighbour(address, node)
    }

    /// The Service, if it is to be dialled from the pod's own network. A policy that has opened the
    /// Service's range, or has fixed its address, means the node's network.
    pub fn service_from_pod(&self, node: &NodeAddresses) -> Option<&ServiceRoute> {
        let service = self.service.as_ref()?;
        let is_opened = |address: &IpAddr| {
            self.allowed_ranges.covers((*address).into())
                && self.check_address(*address, node, &[]).is_ok()
        };
        let is_for_node =
            !self.addresses.is_empty() || service.addresses.iter().flatten().any(is_opened);
        (service.is_open && !is_for_node).then_some(service)
    }

    /// Whether a connection that is already open to `address` may go on.
    pub fn may_stay_at(&self, address: IpAddr, node: &NodeAddresses) -> bool {
        match self.service_from_pod(node) {
            Some(service) => service.check_address(address, node, &[]).is_ok(),
            None => self.check_address(address, node, &[]).is_ok(),
        }
    }

    /// Whether the two are equal, apart from a Service's addresses, which come and go with its pods.
    pub(super) fn leads_like(&self, other: &Self) -> bool {
        let settled = |route: &Self| {
            let mut route = route.clone();
            if let Some(service) = &mut route.service {
                service.addresses = None;
            }
            route
        };
        self == other || settled(self) == settled(other)
    }

    /// Checks an address that the policy itself names, which can be done before any run starts.
    pub(super) fn check_fixed_address(
        &self,
        address: IpAddr,
        node: &NodeAddresses,
    ) -> Result<IpAddr, ValueError> {
        let Err(reason) = address::check_destination(address, &self.allowed_ranges, node, &[])
        else {
            return Ok(address);
        };
        let remedy = match reason {
            AddressRefusal::Denied(_) => "use another address, as no policy can open this one",
            _ => "if it is meant, list it in `upstream.allowAddresses`",
        };
        Err(ValueError::new(
            format!("{address} would be refused: {reason}"),
            remedy,
        ))
    }
}

fn parse_address(text: &str) -> Result<IpAddr, ValueError> {
    text.parse().map_err(|_| {
        ValueError::new(
            format!("{} is not an IP address", quoted(text)),
            "write it like `10.4.0.7`, with no port or range",
        )
    })
}

/// Parses a range such as `10.4.0.0/24`, or a single address.
pub fn parse_range(text: &str) -> Result<IpNet, ValueError> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.into());
    }
    let Ok(range) = text.parse::<IpNet>() else {
        return Err(ValueError::new(
            format!("{} is not an address or range", quoted(text)),
            "write it like `10.4.0.0/24`",
        ));
    };
    let network = range.trunc();
    if range != network {
        return Err(ValueError::new(
            format!("`{range}` could mean one address or all of {network}"),
            "write the address alone, or the range from its first address",
        ));
    }
    Ok(range)
}

/// Parses PEM certificates, of which at least one must be usable as a root.
pub fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, ValueError> {
    if pem.contains("PRIVATE KEY-----") {
        return Err(ValueError::new(
            "this holds a private key",
            "give only the CA's certificate",
        ));
    }
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .unwrap_or_default();
    let (usable, _unusable) =
        RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned());
    if usable == 0 {
        return Err(ValueError::new(
            "this holds no readable certificate",
            "give PEM, from `-----BEGIN CERTIFICATE-----` on",
        ));
    }
    Ok(certificates)
}
