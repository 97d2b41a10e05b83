//! Choosing the parts of the user's home that hold programs, which a run may read.
//!
//! A tool's folder often holds its credentials too, as `~/.cargo` and `~/.local` do. So only what
//! looks like software is chosen, and a link can add nothing else.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::search_path::{entries, is_program};
use crate::{files, sandbox::Substitute};

/// A sandbox covers these, as it covers the home. Anything else is in its view already.
const COVERED_FOLDERS: &[&str] = &["/home", "/root", "/run", "/tmp", "/var/tmp"];
/// Where version managers keep toolchains, in the home. A project's own commands may link here.
const TOOLCHAINS: &[&str] = &[
    ".asdf",
    ".local/share/mise/installs",
    ".local/share/pnpm/.tools",
    ".local/share/pnpm/global",
    ".local/share/pnpm/nodejs",
    ".local/share/uv/python",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".volta",
];
/// The folders beside a `bin` that its programs need. `etc` is left out, as it may hold a token.
const PREFIX_PARTS: &[&str] = &[
    "Cellar", "include", "lib", "lib64", "libexec", "opt", "share",
];
/// A folder with one of these is a virtual environment, Go or a JDK, and is needed whole.
const WHOLE_PREFIX_MARKERS: &[&str] = &["pyvenv.cfg", "go.env", "lib/jvm.cfg"];
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// As much of a script's first line as the kernel reads.
const MAX_SHEBANG_BYTES: usize = 256;

/// The files and folders that the user's commands need, and that a sandbox would hide.
pub struct Software<'a> {
    home: &'a Path,
    /// What the run can write. Nothing there is looked at, as an earlier run could have planted it.
    writable: &'a [PathBuf],
    /// Each chosen path as the run sees it, with the path that it stands for.
    sources: BTreeMap<PathBuf, PathBuf>,
}

impl<'a> Software<'a> {
    pub fn new(home: &'a Path, writable: &'a [PathBuf]) -> Self {
        let mut software = Self {
            home,
            writable,
            sources: BTreeMap::new(),
        };
        for toolchain in TOOLCHAINS {
            software.add_from_home(Path::new(toolchain));
        }
        software
    }

    /// Read-only mounts, of which none is inside another. Unlike a share, a substitute leaves the
    /// sockets in it out of reach.
    pub fn into_substitutes(self) -> Vec<Substitute> {
        let mut outermost: Vec<Substitute> = Vec::new();
        for (target, source) in self.sources {
            let is_inside = |outer: &Substitute| target.starts_with(&outer.target);
            if !outermost.last().is_some_and(is_inside) {
                outermost.push(Substitute {
                    source,
                    target,
                    writable: false,
                });
            }
        }
        outermost
    }

    /// Adds a path that is known by name. The user may have moved it, and left a link.
    pub fn add_from_home(&mut self, path: &Path) {
        let target = self.home.join(path);
        if self.is_candidate(&target)
            && let Ok(source) = target.canonicalize()
            && !self.home.starts_with(&source)
        {
            self.sources.insert(target, source);
        }
    }

    /// Adds `path`, unless it is missing or a link leads there. Returns whether it is new.
    fn add_path(&mut self, path: &Path) -> bool {
        let is_plain = || path.canonicalize().is_ok_and(|real| real == path);
        if self.sources.contains_key(path) || !self.is_candidate(path) || !is_plain() {
            return false;
        }
        self.sources.insert(path.to_owned(), path.to_owned());
        true
    }

    /// Adds the commands in a folder of the search path.
    pub fn add_commands_in(&mut self, folder: &Path) {
        // A system folder may link into the home, but is too large to look through.
        if !self.is_candidate(folder) {
            return;
        }
        let is_bin = is_bin(folder);
        if is_bin {
            self.add_prefix_of(folder);
        }
        for command in entries(folder) {
            if !is_bin || command.is_symlink() {
                self.add_command(&command);
            }
        }
    }

    /// Adds a command, and the interpreter that its first line names.
    pub fn add_script(&mut self, command: &Path) {
        if let Some(file) = self.add_command(command)
            && let Some(interpreter) = interpreter_of(&file)
        {
            self.add_command(&interpreter);
        }
    }

    /// Adds a command, and each link on the way to its file. Returns that file.
    fn add_command(&mut self, command: &Path) -> Option<PathBuf> {
        if self.is_writable(command) || !is_program(command) {
            return None;
        }
        let mut path = command.to_owned();
        for _ in 0..MAX_LINKS {
            let folder = path.parent()?.canonicalize().ok()?;
            path = folder.join(path.file_name()?);
            if self.is_writable(&path) {
                return None;
            }
            self.add_installation(&folder, &path);
            match fs::read_link(&path) {
                Ok(target) => path = folder.join(target),
                Err(_) => return Some(path),
            }
        }
        None
    }

    fn add_installation(&mut self, folder: &Path, program: &Path) {
        let is_modules = |path: &&Path| path.ends_with("node_modules");
        if let Some(modules) = folder.ancestors().filter(is_modules).last() {
            self.add_path(modules);
        } else if is_bin(folder) {
            self.add_prefix_of(folder);
        } else {
            self.add_path(program);
        }
    }

    fn add_prefix_of(&mut self, bin: &Path) {
        let Some(prefix) = bin.parent() else { return };
        if !self.add_path(bin) || prefix == self.home {
            return;
        }
        let local = self.home.join(".local").canonicalize();
        if local.is_ok_and(|local| local == prefix) {
            // Its `share` has every program's data, and the desktop's keyring.
            self.add_path(&prefix.join("lib"));
            return;
        }
        for part in PREFIX_PARTS {
            self.add_path(&prefix.join(part));
        }
        let has_marker = |marker: &&str| prefix.join(marker).is_file();
        if WHOLE_PREFIX_MARKERS.iter().any(has_marker) {
            self.add_path(prefix);
            self.add_command(&bin.join("python"));
        }
    }

    fn is_candidate(&self, path: &Path) -> bool {
        let is_below = |top: &Path| path.starts_with(top) && path != top;
        let is_covered =
            is_below(self.home) || COVERED_FOLDERS.iter().any(|top| is_below(Path::new(top)));
        is_covered && !self.home.starts_with(path) && !self.is_writable(path)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|top| path.starts_with(top))
    }
}

fn is_bin(folder: &Path) -> bool {
    folder.file_name() == Some(OsStr::new("bin"))
}

/// The interpreter that a script names by its whole path.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let start = files::read_bounded(script, MAX_SHEBANG_BYTES).ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let interpreter = Path::new(text.split_whitespace().next()?);
    interpreter.is_absolute().then(|| interpreter.to_owned())
}
