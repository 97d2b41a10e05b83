//! Installs the programs that the tasks use, where they are missing.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

// The Debian packages that each task needs.
pub const FOR_DEMO: &[&str] = &["curl", "ca-certificates"];
pub const FOR_LOAD: &[&str] = &[
    "ca-certificates",
    "curl",
    "iproute2",
    "nghttp2-client",
    "python3",
    "util-linux",
];
const FOR_TESTS: &[&str] = &["e2fsprogs", "git", "openssl", "prometheus", "runc", "runsc"];
/// The other proxies that the benchmarks compare with.
const FOR_BENCH: &[&str] = &["haproxy", "nginx-light", "python3-venv", "squid-openssl"];
const MITMPROXY: &str = "mitmproxy==11.0.2";

pub fn is_root() -> Result<bool> {
    Ok(fs::metadata("/proc/self")?.uid() == 0)
}

pub fn install_for_tests(sh: &Shell) -> Result<()> {
    install_debian(sh, &[FOR_LOAD, FOR_TESTS].concat())
}

pub fn install_for_bench(sh: &Shell) -> Result<()> {
    install_debian(sh, &[FOR_LOAD, FOR_BENCH].concat())?;
    let prefix = sh.current_dir().join("target/tools/mitmproxy");
    if !prefix.join("bin/mitmdump").exists() {
        cmd!(sh, "/usr/bin/python3 -m venv {prefix}").run()?;
        cmd!(sh, "{prefix}/bin/pip install -q {MITMPROXY}").run()?;
    }
    Ok(())
}

/// Installs those of the Debian `packages` that are missing. Fails if that would remove another.
pub fn install_debian(sh: &Shell, packages: &[&str]) -> Result<()> {
    let mut missing = packages.to_vec();
    missing.retain(|package| !is_installed(sh, package));
    if missing.is_empty() {
        return Ok(());
    }
    let as_root = as_root()?;
    let context = || format!("cannot install the Debian packages {}", missing.join(", "));
    update_debian_lists(sh).with_context(context)?;
    cmd!(sh, "{as_root} DEBIAN_FRONTEND=noninteractive apt-get")
        .args(["install", "-qy", "--no-install-recommends", "--no-remove"])
        .args(&missing)
        .run()
        .with_context(context)
}

/// Puts the files of the Debian `packages` under `prefix`, and runs none of their scripts.
pub fn unpack_debian(sh: &Shell, packages: &[&str], prefix: &Path) -> Result<()> {
    update_debian_lists(sh)?;
    let downloads = sh.create_temp_dir()?;
    let _in_downloads = sh.push_dir(downloads.path());
    cmd!(sh, "apt-get download -q {packages...}").run()?;
    sh.create_dir(prefix)?;
    for package in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb --extract {package} {prefix}").run()?;
    }
    Ok(())
}

fn update_debian_lists(sh: &Shell) -> Result<()> {
    let as_root = as_root()?;
    cmd!(sh, "{as_root} apt-get update -q").run()?;
    Ok(())
}

/// The program that runs its arguments as root.
fn as_root() -> Result<&'static str> {
    Ok(if is_root()? { "env" } else { "sudo" })
}

fn is_installed(sh: &Shell, package: &str) -> bool {
    let status = cmd!(sh, "dpkg-query --status {package}")
        .quiet()
        .ignore_stderr()
        .read();
    status.is_ok_and(|status| status.contains("Status: install ok installed"))
}

/// Installs the source of `core`, which the BPF target has to build for itself.
pub fn install_rust_source(sh: &Shell, sysroot: &Path, version: &str) -> Result<()> {
    let source = sysroot.join("lib/rustlib/src");
    if source.join("rust/library").exists() {
        return Ok(());
    }
    if cmd!(sh, "rustup component add rust-src").run().is_ok() {
        return Ok(());
    }
    // Where rustup has no server, conda-forge has the same tree.
    let prefix = sh.current_dir().join("target/rust-src");
    cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge")
        .args(["--no-deps", &format!("rust-src={version}")])
        .run()?;
    cmd!(sh, "cp -rLT {prefix}/lib/rustlib/src {source}").run()?;
    Ok(())
}

/// Empties `prefix` and calls `install`, unless the same `contents` are installed there already.
pub fn install_once(
    sh: &Shell,
    prefix: &Path,
    contents: &str,
    install: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // Scripts in the prefix hold its path, so a copy of it elsewhere does not count.
    let wanted = format!("{}\n{contents}", prefix.display());
    let stamp = prefix.join("installed");
    if sh.read_file(&stamp).is_ok_and(|found| found == wanted) {
        return Ok(());
    }
    sh.remove_path(prefix)?;
    install()?;
    Ok(sh.write_file(stamp, wanted)?)
}

/// Makes a new environment at `prefix`, with these packages from conda-forge.
pub fn install_conda_forge(sh: &Shell, prefix: &Path, packages: &[&str]) -> Result<()> {
    cmd!(sh, "micromamba create -qy -p {prefix}")
        .args(["--override-channels", "-c", "conda-forge"])
        .args(packages)
        .run()
        .context("cannot install from conda-forge, which takes `micromamba`")
}
