//! Asking the user's own programs, outside the run, how they are set up.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::fs::{Access, access};

use crate::sandbox::User;

/// The value of the first of these environment variables that is set and not blank.
pub fn first_variable(names: &[&str]) -> Option<(String, String)> {
    names.iter().find_map(|name| {
        let value = env::var(name).ok()?;
        let value = value.trim();
        (!value.is_empty()).then(|| ((*name).to_owned(), value.to_owned()))
    })
}

/// A command for one of the user's programs, or `None` if they have no such program. It starts in
/// `/`, where it finds no project's settings.
pub fn users_program(name: &str, user: &User) -> Option<Command> {
    let folders = trusted_folders(user);
    let mut candidates = folders.iter().map(|folder| folder.join(name));
    let program =
        candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())?;
    let mut command = Command::new(program);
    command
        .current_dir("/")
        .env("PATH", env::join_paths(folders).ok()?)
        .env("HOME", &user.home)
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    Some(command)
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

/// The folders of `PATH`, without those in the project, such as a `.venv` or `node_modules/.bin`.
/// An earlier run may have written the programs there.
fn trusted_folders(user: &User) -> Vec<PathBuf> {
    let project = project_folder(user);
    let path = env::var_os("PATH").unwrap_or_default();
    let is_trusted = |folder: &PathBuf| {
        let Ok(resolved) = folder.canonicalize() else {
            return false;
        };
        let is_in_project = project
            .as_ref()
            .is_some_and(|project| resolved.starts_with(project) || folder.starts_with(project));
        folder.is_absolute() && !is_in_project
    };
    env::split_paths(&path).filter(is_trusted).collect()
}

/// The top of the repository, or else the working directory. `None` for the home and above.
fn project_folder(user: &User) -> Option<PathBuf> {
    let working_dir = env::current_dir().ok()?;
    let candidates: Vec<&Path> = working_dir
        .ancestors()
        .take_while(|folder| !user.home.starts_with(folder))
        .collect();
    let top = candidates
        .iter()
        .rfind(|folder| folder.join(".git").exists());
    top.or(candidates.first())
        .map(|folder| folder.to_path_buf())
}
