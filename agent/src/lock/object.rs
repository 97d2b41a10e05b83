//! Taking the parts of the loaded eBPF object.

use anyhow::{Context, Result};
use aya::{Ebpf, maps::Map};

pub fn take_map(object: &mut Ebpf, name: &str) -> Result<Map> {
    object
        .take_map(name)
        .with_context(|| format!("the lock has no map `{name}`"))
}
