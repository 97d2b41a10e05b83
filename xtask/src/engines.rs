//! Installs the container engines of `tests/engines`, their clients and an image for them, where
//! they are missing.
//!
//! Nothing here starts any of them. The tests do, in namespaces with no route out.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

/// These are unpacked, as installing them would add services, users and firewall rules. The
/// libraries are those that Debian's base system lacks.
const DEBIAN: &[&str] = &[
    "aardvark-dns",
    "conmon",
    "containerd",
    "docker.io",
    "golang-github-containers-common",
    "iptables",
    "libassuan0",
    "libdevmapper1.02.1",
    "libglib2.0-0",
    "libgpgme11",
    "libip4tc2",
    "libip6tc2",
    "libmnl0",
    "libnetfilter-conntrack3",
    "libnfnetlink0",
    "libnftnl11",
    "libsubid4",
    "libxtables12",
    "netavark",
    "podman",
    "tini",
];
const CONDA_FORGE: &[&str] = &["docker-compose=5.5.1", "nodejs=24.16.0"];
const DEV_CONTAINERS: &str = "@devcontainers/cli@0.92.0";
const BUILD_IMAGE: &str = include_str!("engines/build-image.sh");

pub fn install(sh: &Shell) -> Result<()> {
    tools::install_debian(sh, &[tools::FOR_LOAD, &["runc", "wget"]].concat())?;
    let prefix = sh.current_dir().join("target/tools/engines");
    let contents = [DEBIAN, CONDA_FORGE, &[DEV_CONTAINERS, BUILD_IMAGE]].concat();
    tools::install_once(sh, &prefix, &contents.join("\n"), || {
        unpack_engines(sh, &prefix.join("root"))?;
        install_clients(sh, &prefix.join("clients"))?;
        cmd!(sh, "bash -c {BUILD_IMAGE} build-image {prefix}/image.tar")
            .quiet()
            .run()?;
        Ok(())
    })
}

/// Leaves under `root/usr` what the packages would have put under `/usr`.
fn unpack_engines(sh: &Shell, root: &Path) -> Result<()> {
    tools::unpack_debian(sh, DEBIAN, root)?;
    cmd!(sh, "cp -a {root}/lib {root}/usr").run()?;
    // The package's install script would make these links.
    for name in ["iptables", "ip6tables"] {
        cmd!(sh, "ln -s xtables-nft-multi {root}/usr/sbin/{name}").run()?;
    }
    Ok(())
}

fn install_clients(sh: &Shell, prefix: &Path) -> Result<()> {
    tools::install_conda_forge(sh, prefix, CONDA_FORGE)?;
    cmd!(sh, "{prefix}/bin/node {prefix}/bin/npm install --silent")
        .args(["--ignore-scripts", "--no-audit", "--global", "--prefix"])
        .arg(prefix)
        .arg(DEV_CONTAINERS)
        .run()?;
    Ok(())
}
