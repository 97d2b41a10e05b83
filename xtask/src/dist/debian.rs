//! The Debian package. Its scripts and its description are in `deploy/debian`.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{VERSION, platform::Platform, support_files};

const SCRIPTS: [&str; 3] = ["postinst", "prerm", "postrm"];

pub fn write(
    sh: &Shell,
    platform: Platform,
    binary: &Path,
    share: &Path,
    root: &Path,
    output: &Path,
) -> Result<()> {
    let architecture = platform.debian_architecture();
    let usr = sh.create_dir(root.join("usr"))?;
    sh.copy_file(binary, sh.create_dir(usr.join("bin"))?)?;
    cmd!(sh, "cp -r {share} {usr}").quiet().run()?;
    let manual = sh.create_dir(usr.join("share/doc/postern"))?;
    support_files::copy_manual(sh, &manual)?;
    sh.copy_file("LICENSE", manual.join("copyright"))?;
    let unit = sh.read_file("deploy/systemd/postern.service")?;
    sh.write_file(
        root.join("lib/systemd/system/postern.service"),
        unit.replace("/usr/local/bin/", "/usr/bin/"),
    )?;

    let kibibytes = cmd!(sh, "du --summarize --apparent-size -k {root}").read()?;
    let control = sh
        .read_file("deploy/debian/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@SIZE@", kibibytes.split('\t').next().unwrap_or_default())
        .replace("@GLIBC@", &needed_glibc(sh, platform, binary)?);
    let metadata = root.join("DEBIAN");
    sh.write_file(metadata.join("control"), control)?;
    for script in SCRIPTS {
        sh.copy_file(Path::new("deploy/debian").join(script), &metadata)?;
    }
    let _in_root = sh.push_dir(root);
    let list_checksums =
        "find lib usr -type f -print0 | sort -z | xargs -0 md5sum > DEBIAN/md5sums";
    cmd!(sh, "bash -o pipefail -c {list_checksums}")
        .quiet()
        .run()?;
    cmd!(sh, "chmod -R u=rwX,go=rX,a-s .").quiet().run()?;

    let file = output.join(format!("postern_{VERSION}_{architecture}.deb"));
    cmd!(sh, "dpkg-deb --root-owner-group --build . {file}")
        .quiet()
        .run()?;
    Ok(())
}

/// The newest version of the C library whose symbols `binary` asks for, such as `2.34`.
fn needed_glibc(sh: &Shell, platform: Platform, binary: &Path) -> Result<String> {
    let headers = platform.tool(sh, "objdump").arg("-p").arg(binary).read()?;
    let words = headers.split_whitespace();
    let versions = words.filter_map(|word| word.strip_prefix("GLIBC_2."));
    let minors = versions.filter_map(|rest| rest.split('.').next()?.parse::<u32>().ok());
    let newest = minors
        .max()
        .context("the package's binary does not use glibc")?;
    Ok(format!("2.{newest}"))
}
