//! What is shipped beside the binary: the manual, the man pages and the shell completions.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::platform::Platform;

/// Each shell, and where it looks below `share`.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/postern"),
    ("fish", "fish/vendor_completions.d/postern.fish"),
    ("zsh", "zsh/vendor-completions/_postern"),
];

/// The manual, and all that it links to.
const MANUAL: [&str; 7] = [
    "README.md",
    "SECURITY.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "docs",
    "deploy",
    "agent/src/profiles/data",
];

pub fn copy_manual(sh: &Shell, folder: &Path) -> Result<()> {
    Ok(cmd!(sh, "cp -rL --parents {MANUAL...} {folder}")
        .quiet()
        .run()?)
}

/// Has the binary write its man pages and completions. Returns a folder named `share`, laid out
/// as `/usr/share` is.
pub fn write(sh: &Shell, platform: Platform, binary: &Path, folder: &Path) -> Result<PathBuf> {
    let share = folder.join("share");
    for (shell, path) in COMPLETIONS {
        let script = platform
            .command(sh, binary)
            .args(["completions", shell])
            .read()?;
        sh.write_file(share.join(path), script + "\n")?;
    }
    let pages = sh.create_dir(share.join("man/man1"))?;
    let write_pages = platform.command(sh, binary).arg("man-pages").arg(&pages);
    write_pages.quiet().run()?;
    cmd!(sh, "gzip -9 --no-name --recursive {pages}")
        .quiet()
        .run()?;
    Ok(share)
}
