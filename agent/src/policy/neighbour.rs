//! The rules for `upstream.neighbour`, which makes a host the name of another container.

use super::{
    hosts::HostPattern,
    spec::{CredentialSpec, UpstreamSpec},
};
use crate::{
    address::Host,
    document::{Diagnostics, FieldPath, ValueError},
};

/// Where the key is, below a service, a credential or a token endpoint.
pub fn neighbour_field(parent: &FieldPath) -> FieldPath {
    parent.key("upstream").key("neighbour")
}

/// An engine sends a name that it does not know to the node's DNS servers. A wildcard would let the
/// run put data in that query, and a dot would let a domain's owner choose among the neighbours.
pub(super) fn check_host(host: &HostPattern) -> Result<(), ValueError> {
    match host {
        HostPattern::Exact(Host::Name(name)) if name.could_be_neighbour() => Ok(()),
        _ => Err(ValueError::new(
            format!("`{host}` cannot be a neighbour, whose name is exact and has no dot"),
            "write the name of its Compose service or container, such as `db`",
        )),
    }
}

/// Reports the keys that would find a neighbour in another way. `field` is that of `upstream`.
pub(super) fn check_combinations(
    spec: &UpstreamSpec,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) {
    for (key, list) in [
        ("addresses", &spec.addresses),
        ("allowAddresses", &spec.allow_addresses),
    ] {
        if spec.neighbour && !list.is_empty() {
            diagnostics.add(
                &field.key(key),
                "a neighbour's address comes from the container's network",
                "remove this, or remove `neighbour`",
            );
        }
    }
}

/// Any run of a workspace may name a shared credential, and whoever starts the run also chooses its
/// neighbours. Only a certificate can then show that a neighbour is the one that the owner meant.
pub fn check_shared_credential(
    spec: &CredentialSpec,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) {
    if spec.cleartext && UpstreamSpec::is_neighbour(&spec.upstream) {
        diagnostics.add(
            &neighbour_field(field),
            "a shared credential cannot go to a neighbour in cleartext, as any container could \
             take the neighbour's name",
            "use TLS with `upstream.caFile`, or define the credential in the policy",
        );
    }
}
