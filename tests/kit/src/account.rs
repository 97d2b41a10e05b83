//! An ordinary user of a world, who has no sudo.

use std::{
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    process::{Finished, finish},
    world::{KEY, Log, World},
};

/// The binary's own folder may be closed to other users.
const PROGRAM: &str = "/run/bin/postern";

/// A user with a home in the world's folder, and no entry in the user database.
pub struct Account<'a> {
    world: &'a World,
    pub uid: u32,
    pub home: PathBuf,
    /// The working directory of the user's commands, which is below the home.
    pub project: PathBuf,
    /// Supplementary groups.
    pub groups: Vec<u32>,
}

impl World {
    /// The daemon does not know this user.
    pub fn account(&self, uid: u32) -> Account<'_> {
        if !Path::new(PROGRAM).exists() {
            let binary = self.binary.display();
            self.sh(&format!(
                "mkdir /run/bin; touch {PROGRAM}; mount --bind {binary} {PROGRAM}"
            ));
        }
        let home = self.path(&format!("home-{uid}"));
        let project = home.join("project");
        fs::create_dir_all(&project).unwrap();
        for folder in [&home, &project] {
            chown(folder, Some(uid), Some(uid)).unwrap();
        }
        Account {
            world: self,
            uid,
            home,
            project,
            groups: Vec::new(),
        }
    }

    /// A user who is an operator as `postern setup` makes one, for a daemon that starts later.
    pub fn operator(&self, uid: u32) -> Account<'_> {
        let name = format!("user-{uid}");
        let operator = format!("{{uid: {uid}, role: member, workspace: {name}, cgroups: []}}");
        self.write(
            &format!("operators.d/{name}.yaml"),
            format!("version: 1\noperators: {{{name}: {operator}}}\n"),
        );
        self.account(uid)
    }
}

impl Account<'_> {
    /// With `postern` on the path, and [`KEY`] in `$USERS_KEY`, which the daemon does not have.
    pub fn command(&self, program: &str) -> Command {
        let groups: Vec<String> = self.groups.iter().map(u32::to_string).collect();
        let groups = match groups.as_slice() {
            [] => "--clear-groups".into(),
            listed => format!("--groups={}", listed.join(",")),
        };
        let mut command = self.world.command("/usr/bin/setpriv");
        command
            .arg(format!("--reuid={}", self.uid))
            .arg(format!("--regid={}", self.uid))
            .args([&groups, program])
            .current_dir(&self.project)
            .env("PATH", "/run/bin:/usr/bin:/bin")
            .env("HOME", &self.home)
            .env("POSTERN_CONFIG", self.world.path("config.yaml"))
            .env("USERS_KEY", KEY);
        command
    }

    /// A shell script outside any run. `$WORLD` is the world's folder.
    pub fn script(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command
            .args(["-ec", script])
            .env("WORLD", self.world.path(""));
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        finish(&mut self.script(script))
    }

    /// The log of one of the user's runs.
    pub fn log_of(&self, id: &str) -> Log {
        self.world
            .log_in(&format!("state/workspaces/user-{}/runs/{id}", self.uid))
    }
}
