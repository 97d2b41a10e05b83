//! The `inbound` key: the TCP ports of a run that accept connections, and from whom.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::spec::InboundSpec;
use crate::{
    address::Peers,
    document::{Diagnostics, FieldPath, ValueError},
    text::quoted,
};

/// The limit on pairs of an inbound port and a range or kind of peer.
const MAX_OPENINGS: usize = 256;

/// The open ports of a policy.
#[derive(Default)]
pub struct Inbound {
    /// Each open port, with a range that may connect to it.
    pub ranges: Vec<(u16, IpNet)>,
    /// Each open port, with peers whose addresses depend on the container's networks.
    pub peers: Vec<(u16, Peers)>,
}

impl Inbound {
    /// `named_ranges` are the node's. For a policy that `is_live`, a name that the node no longer
    /// has is no mistake, and opens nothing.
    pub(super) fn read(
        specs: &[InboundSpec],
        named_ranges: &BTreeMap<String, Vec<IpNet>>,
        is_live: bool,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let ranges_named = |name: &str| match named_ranges.get(name) {
            Some(ranges) => Ok(ranges.as_slice()),
            None if is_live => Ok(&[][..]),
            None => Err(ValueError::new(
                format!("the node names no range {}", quoted(name)),
                "its owner can add it to `inboundRanges`",
            )),
        };
        let mut inbound = Self::default();
        for (index, spec) in specs.iter().enumerate() {
            let field = FieldPath::root().key("inbound").item(index);
            let has_sources = !spec.from.is_empty() || !spec.peers.is_empty();
            let Some(port) = spec.port.filter(|_| has_sources) else {
                diagnostics.add(
                    &field,
                    "this needs a port, and a range or peers",
                    "write it like `{port: 8080, from: [monitoring]}` or, for a container, \
                     `{port: 8080, peers: [node]}`",
                );
                continue;
            };
            for ranges in diagnostics.parse_each(&field.key("from"), &spec.from, ranges_named) {
                let openings = ranges.iter().map(|range| (port, *range));
                inbound.ranges.extend(openings);
            }
            let openings = spec.peers.iter().map(|peers| (port, *peers));
            inbound.peers.extend(openings);
            if inbound.len() > MAX_OPENINGS {
                let problem =
                    format!("there are more than {MAX_OPENINGS} pairs of a port and a range");
                diagnostics.add(&field, problem, "open fewer");
                break;
            }
        }
        inbound
    }

    pub fn len(&self) -> usize {
        self.ranges.len() + self.peers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
