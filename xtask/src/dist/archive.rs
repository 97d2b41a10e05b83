//! The archive for any Linux: the binary, the manual and `deploy`.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::{VERSION, platform::Platform, support_files};
use crate::image::REPRODUCIBLE_TAR;

pub fn write(
    sh: &Shell,
    platform: Platform,
    binary: &Path,
    share: &Path,
    scratch: &Path,
    output: &Path,
) -> Result<()> {
    let name = format!("postern-{VERSION}-{}-linux", platform.machine());
    let folder = sh.create_dir(scratch.join(&name))?;
    cmd!(sh, "cp -r {binary} {share} {folder}").quiet().run()?;
    support_files::copy_manual(sh, &folder)?;

    let file = output.join(format!("{name}.tar.gz"));
    cmd!(
        sh,
        "tar {REPRODUCIBLE_TAR...} --mode=u=rwX,go=rX,a-s --gzip"
    )
    .arg("--file")
    .arg(file)
    .arg("-C")
    .arg(scratch)
    .arg(name)
    .quiet()
    .run()?;
    Ok(())
}

pub fn check_is_static(sh: &Shell, platform: Platform, binary: &Path) -> Result<()> {
    let headers = platform.tool(sh, "objdump").arg("-p").arg(binary).read()?;
    ensure!(
        !headers.contains("NEEDED") && !headers.contains("INTERP"),
        "the binary needs a shared library, which a machine may lack"
    );
    Ok(())
}
