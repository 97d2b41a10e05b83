//! Asking the user's own programs, outside the run, how they are set up.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use rustix::fs::{Access, access};

use crate::{rules::parameters::BadParameters, sandbox::User};

/// The variables that a program is given. Others, such as `PYTHONPATH` and `NODE_OPTIONS`, could
/// make it load the project's code.
const SETTING_VARIABLES: &[&str] = &["DBUS_SESSION_BUS_ADDRESS", "GOPROXY", "GOSUMDB"];
/// It is also given these, unless they lead into the project.
const PATH_VARIABLES: &[&str] = &[
    "ASDF_DATA_DIR",
    "GH_CONFIG_DIR",
    "GLAB_CONFIG_DIR",
    "GOENV",
    "GOROOT",
    "MISE_DATA_DIR",
    "PIP_CONFIG_FILE",
    "PYENV_ROOT",
    "RUSTUP_HOME",
    "VOLTA_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];

/// The value of the first of these environment variables that is set and not blank.
pub fn first_variable(names: &[&str]) -> Option<(String, String)> {
    names.iter().find_map(|name| {
        let value = env::var(name).ok()?;
        let value = value.trim();
        (!value.is_empty()).then(|| ((*name).to_owned(), value.to_owned()))
    })
}

/// A command for one of the user's programs, or `None` if they have no such program. Nothing in the
/// project has a say in what it does: it starts in `/`, with few variables.
pub fn users_program(name: &str, user: &User) -> Option<Command> {
    let project = Project::find(user);
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = env::split_paths(&path).collect();
    folders.retain(|folder| project.is_outside(folder));
    let is_usable = |path: &PathBuf| {
        path.is_file() && access(path, Access::EXEC_OK).is_ok() && project.is_outside(path)
    };
    let program = folders.iter().map(|it| it.join(name)).find(is_usable)?;

    let mut command = Command::new(program);
    command
        .current_dir("/")
        .env_clear()
        .env("PATH", env::join_paths(folders).ok()?)
        .env("HOME", &user.home)
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    for (name, value) in env::vars_os() {
        let is_among = |names: &[&str]| names.iter().any(|known| name == *known);
        if is_among(SETTING_VARIABLES)
            || (is_among(PATH_VARIABLES) && project.is_outside(value.as_ref()))
        {
            command.env(name, value);
        }
    }
    Some(command)
}

/// The path in the first of `variables` that is set, or else `default` in the user's home.
pub fn settings_path(variables: &[&str], default: &str, user: &User) -> Result<PathBuf> {
    let Some((variable, path)) = first_variable(variables) else {
        return Ok(user.home.join(default));
    };
    ensure!(
        Project::find(user).is_outside(path.as_ref()),
        BadParameters(vec![format!(
            "{variable} leads into the project, which must not choose where your keys go: unset \
             it, or write the preset in a policy file"
        )])
    );
    Ok(path.into())
}

/// What the command prints, if it succeeds and prints anything.
pub fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let text = text.trim();
    (output.status.success() && !text.is_empty()).then(|| text.to_owned())
}

pub fn ask(name: &str, arguments: &[&str], user: &User) -> Option<String> {
    output_of(users_program(name, user)?.args(arguments))
}

/// The folder whose files a stranger, or an earlier run, may have written.
struct Project(Option<PathBuf>);

impl Project {
    /// The top of the repository, or else the working directory. The home and above are no project.
    fn find(user: &User) -> Self {
        let working_dir = env::current_dir().unwrap_or_default();
        let candidates: Vec<&Path> = working_dir
            .ancestors()
            .take_while(|folder| !user.home.starts_with(folder))
            .collect();
        let top = candidates.iter().rfind(|it| it.join(".git").exists());
        Self(top.or(candidates.first()).map(|it| it.to_path_buf()))
    }

    /// Whether neither `path` nor any folder above it is in the project, or is a link into it.
    fn is_outside(&self, path: &Path) -> bool {
        let Some(project) = &self.0 else {
            return path.is_absolute();
        };
        let mut resolved = path.ancestors().filter_map(|it| it.canonicalize().ok());
        path.is_absolute() && !resolved.any(|it| it.starts_with(project))
    }
}
