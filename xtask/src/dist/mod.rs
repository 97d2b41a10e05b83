//! Writes what a release publishes: a Debian package, an archive with a static binary, and their
//! checksums.

mod archive;
mod debian;
mod platform;
mod support_files;
mod training;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use self::platform::Platform;
use crate::{cargo, tools, usage::USAGE};

/// `target/dist` is cargo's folder for the profile of that name.
const OUTPUT: &str = "target/packages";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Only the last crate is built again for this.
const LINK_STATICALLY: &[&str] = &["-Ctarget-feature=+crt-static"];

pub fn task(sh: &Shell, arguments: &[&str]) -> Result<()> {
    let (platform, named) = match arguments {
        [] => (Platform::Native, None),
        ["--arm64"] => (Platform::Arm64, None),
        ["--binary", path] => (Platform::Native, Some(cargo::named_binary(path)?)),
        _ => bail!("{USAGE}"),
    };
    platform.install_tools(sh)?;
    write_packages(sh, platform, named.as_deref())?;
    write_checksums(sh)
}

/// Builds the binary that the Debian package has.
pub fn build_binary(sh: &Shell) -> Result<PathBuf> {
    Platform::Native.build(sh, &training::train(sh)?, &[])
}

/// A `named` binary goes into both, in place of those that this would build.
fn write_packages(sh: &Shell, platform: Platform, named: Option<&Path>) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let scratch = scratch.path();
    let output = sh.create_dir(OUTPUT)?;
    let stripped = |binary: &Path, folder: &str| -> Result<PathBuf> {
        let copy = sh.create_dir(scratch.join(folder))?.join("postern");
        platform
            .tool(sh, "strip")
            .arg("-o")
            .args([&copy, binary])
            .run()?;
        Ok(copy)
    };

    // Only a binary that runs here can be trained.
    let flag = match (platform, named) {
        (Platform::Native, None) => training::train(sh)?,
        _ => String::new(),
    };

    // The package uses the machine's C library, through which it finds users in LDAP and the like.
    let dynamic = match named {
        Some(binary) => stripped(binary, "dynamic")?,
        None => stripped(&platform.build(sh, &flag, &[])?, "dynamic")?,
    };
    let support = support_files::write(sh, platform, &dynamic, &scratch.join("support"))?;
    debian::write(
        sh,
        platform,
        &dynamic,
        &support,
        &scratch.join("debian"),
        &output,
    )?;

    let portable = match named {
        Some(_) => dynamic,
        None => {
            let built = platform.build(sh, &flag, LINK_STATICALLY)?;
            archive::check_is_static(sh, platform, &built)?;
            stripped(&built, "static")?
        }
    };
    archive::write(
        sh,
        platform,
        &portable,
        &support,
        &scratch.join("archive"),
        &output,
    )?;
    if platform == Platform::Arm64 {
        run_emulated_doctor(sh, &portable, &scratch.join("guest"))?;
    }
    Ok(())
}

/// No test runs on arm64, so this is what shows that the lock holds there.
fn run_emulated_doctor(sh: &Shell, binary: &Path, folder: &Path) -> Result<()> {
    tools::install_debian(sh, &["cpio"])?;
    sh.create_dir(folder)?;
    let script = include_str!("emulated_doctor.sh");
    cmd!(
        sh,
        "bash -euo pipefail -c {script} doctor {binary} {folder}"
    )
    .quiet()
    .run()
    .context("`postern doctor` did not pass on an emulated arm64 machine")
}

/// They cover this version's files for every platform that has been built.
fn write_checksums(sh: &Shell) -> Result<()> {
    let _in_output = sh.push_dir(OUTPUT);
    let script = format!("sha256sum postern?{VERSION}[_-]* > SHA256SUMS");
    cmd!(sh, "sh -c {script}").quiet().run()?;
    print!("{OUTPUT}/SHA256SUMS has\n{}", sh.read_file("SHA256SUMS")?);
    Ok(())
}
