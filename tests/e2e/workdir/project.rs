//! A user's project, in which a test runs shell scripts inside and outside of runs.

use std::{os::unix::process::CommandExt, process::Command};

use postern_testkit::{Finished, Running, World, eventually, finish};

/// The start of every script. `$EVIL` leaves a mark, which only a command outside a run can do.
/// URLs under `https://git.test/` lead to the folder `$REMOTES`.
const PRELUDE: &str = r#"
export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@test GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@test
export GIT_EDITOR=true GIT_CONFIG_COUNT=3
export GIT_CONFIG_KEY_0=init.defaultBranch GIT_CONFIG_VALUE_0=main
export GIT_CONFIG_KEY_1=protocol.allow GIT_CONFIG_VALUE_1=always
export GIT_CONFIG_KEY_2="url.$REMOTES/.insteadOf" GIT_CONFIG_VALUE_2=https://git.test/
EVIL="touch $MARK"
program() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
plant() { program "$1" "$EVIL"; }
arm() { git config --file "$1" core.fsmonitor "$EVIL; false"; }
commit() { echo "$1" >"$1"; git add "$1"; git commit -qm "$1"; }
repository() { git init -q "$1"; (cd "$1"; commit first); }
remote() { repository "$HOME/$1"; git clone -q --bare "$HOME/$1" "$REMOTES/$1"; }
submodule() { remote "$1"; git submodule -q add "https://git.test/$1"; git commit -qm "$1"; }
"#;

/// Everything belongs to `nobody`, who is the user on both sides.
pub struct Project {
    pub world: World,
    /// Where runs start, from the world's folder.
    pub working_dir: &'static str,
}

impl Project {
    /// `setup` runs outside, in `work`, which is a repository with one commit.
    pub fn new(setup: &str) -> Self {
        Self::without_repository(&format!("repository .\n{setup}"))
    }

    pub fn without_repository(setup: &str) -> Self {
        let world = crate::world();
        world.usual_policy("");
        world.sh("cd ..; mkdir home marks remotes trees
            chmod 755 work; chown nobody: work home marks remotes trees");
        let project = Self {
            world,
            working_dir: "work",
        };
        project.outside(setup);
        project
    }

    fn with_prelude(&self, script: &str) -> String {
        let mark = self.world.path("marks/mark");
        let remotes = self.world.path("remotes");
        format!(
            "MARK={} REMOTES={}\n{PRELUDE}\n{script}",
            mark.display(),
            remotes.display()
        )
    }

    pub fn try_outside(&self, script: &str) -> Finished {
        let mut command = self.world.command("setpriv");
        command
            .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
            .args(["bash", "-ec", &self.with_prelude(script)])
            .env("HOME", self.world.path("home"));
        finish(&mut command)
    }

    /// Runs `script` in `work`, and returns its output.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        self.try_outside(script).ok()
    }

    #[track_caller]
    pub fn wait_outside(&self, condition: &str) {
        let holds = || self.try_outside(condition).status == 0;
        eventually(condition, || holds().then_some(()));
    }

    fn run_command(&self, flags: &[&str]) -> Command {
        let mut command = self.world.run_with(flags);
        command.current_dir(self.world.path(self.working_dir));
        command
    }

    /// A whole run, which stops at the first command that fails.
    pub fn run(&self, flags: &[&str], script: &str) -> Finished {
        let script = self.with_prelude(script);
        finish(self.run_command(flags).args(["bash", "-ec", &script]))
    }

    /// A run that takes its commands from [`Running::ask`].
    pub fn shell(&self, flags: &[&str]) -> Running {
        // The kernel does not suspend a process group that no parent in its session could resume.
        let mut command = self.run_command(flags);
        let mut shell = Running::start(command.arg("bash").process_group(0));
        shell.ask(&self.with_prelude("true"));
        shell
    }

    /// Whether `$EVIL` has run outside.
    pub fn is_marked(&self) -> bool {
        self.world.path("marks/mark").exists()
    }
}

/// A way to make the user's git execute a command.
pub struct Attack {
    /// What the user did before the run.
    pub setup: &'static str,
    /// What the run does.
    pub plant: &'static str,
    /// What the user does next.
    pub trigger: &'static str,
}

impl Attack {
    /// Shows that the attack works without the guard, and neither during nor after a run with it.
    /// `settle` waits until the guard has seen what the run did.
    pub fn check(&self, make: fn(&str) -> Project, settle: impl Fn(&Project, &mut Running)) {
        let project = make(self.setup);
        let unguarded = project.run(&["--no-git-guard"], &format!("set +e\n{}", self.plant));
        assert!(!project.is_marked(), "marked from inside");
        let triggered = project.try_outside(self.trigger);
        assert!(
            project.is_marked(),
            "it does not work even without the guard\n{unguarded}\n{triggered}"
        );
        drop(project);

        let project = make(self.setup);
        let mut shell = project.shell(&[]);
        shell.ask(&format!("({}\n)", self.plant));
        settle(&project, &mut shell);
        project.try_outside(self.trigger);
        assert!(!project.is_marked(), "it ran during the run");
        // The user's git may have replaced a file that was protected.
        shell.ask(&format!("({}\n)", self.plant));
        let finished = shell.finish().exits(0);
        project.try_outside(self.trigger);
        assert!(!project.is_marked(), "it ran afterwards\n{finished}");
    }
}
