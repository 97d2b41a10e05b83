//! Turning a profile into one run's command, variables and mounts. This needs the user's rights.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::mpsc::Receiver,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    accounts::{self, Account},
    git_settings,
    home::KeptHome,
    login::{Logins, Renewal},
    search_path::SearchPath,
    software::Software,
    spec::{FileSpec, ProfileSpec},
    user_paths,
};
use crate::{
    config::Config,
    credentials::CallerSecrets,
    sandbox::{MountPlan, User},
};

type Variables = BTreeMap<OsString, OsString>;

/// What a profile gives one run, besides its mounts.
pub struct PreparedProfile {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    /// These win over Postern's placeholders and the inherited variables, and `--env` over them.
    pub variables: Variables,
    /// The first values of the `caller` secrets that come from logins.
    pub secrets: CallerSecrets,
    pub(super) logins: Logins,
}

impl PreparedProfile {
    /// Runs on a thread of its own until the sender of `stopped` is dropped. `renew` gives the
    /// run's proxy new values for its `caller` secrets. Returns the problems to tell the user.
    pub fn keep_logins_fresh(
        &self,
        config: &Config,
        stopped: &Receiver<()>,
        renew: &(dyn Fn(CallerSecrets) -> Result<()> + Sync),
    ) -> BTreeSet<String> {
        let delivered = self.secrets.clone();
        self.logins.keep_fresh(config, delivered, stopped, renew)
    }
}

/// One profile, for one user.
pub struct Preparation<'a> {
    pub name: &'a str,
    pub spec: &'a ProfileSpec,
    pub user: &'a User,
}

impl Preparation<'_> {
    pub fn prepare(&self, words: &[OsString], mounts: &mut MountPlan) -> Result<PreparedProfile> {
        let home = &self.user.home;
        ensure!(
            home.is_dir(),
            "the user `{}` has no home, in which to keep the agent's settings: choose another \
             --user",
            self.user.name
        );
        let accounts = accounts::find(self.spec, home)?;

        let (first_word, arguments) = words.split_first().context("the command is missing")?;
        let writable = writable_paths(mounts);
        let search_path = SearchPath::of_user(home, first_word, &writable);
        let program = find_command(first_word, &search_path)?;
        self.share_software(&program, &search_path, mounts);
        self.keep_logins_out(mounts)?;

        let path_variable = search_path.to_variable()?;
        self.mount_kept_home(&accounts, &path_variable, mounts)?;
        let mut variables = self.variables(&accounts);
        variables.insert("PATH".into(), path_variable);

        // Under another command, such as a shell, the user starts the agent themselves.
        let mut command = vec![program.clone().into_os_string()];
        if program.file_name() == Some(OsStr::new(&self.spec.program)) {
            command.extend(self.spec.arguments.iter().map(OsString::from));
        }
        command.extend_from_slice(arguments);

        let agent = search_path.find(OsStr::new(&self.spec.program));
        let agent = agent.unwrap_or(program).canonicalize()?;
        let mut logins = Vec::new();
        for account in accounts {
            if let Some(file) = account.login {
                let name = account.spec.provider.parse()?;
                logins.push(Renewal::new(name, file.spec, home.clone(), agent.clone()));
            }
        }
        Ok(PreparedProfile {
            words: command,
            variables,
            secrets: CallerSecrets::default(),
            logins: Logins::new(self.user.clone(), logins),
        })
    }

    /// Hiding a login's file would not do: the agent renames a new file over it at each refresh.
    fn keep_logins_out(&self, mounts: &mut MountPlan) -> Result<()> {
        let logins = self.spec.accounts.iter().flat_map(|it| &it.login);
        for login in logins {
            let Ok(file) = user_paths::expand(&login.file, &self.user.home).canonicalize() else {
                continue;
            };
            let shares = mounts.shares.iter().map(|share| &share.path);
            let sources = mounts.substitutes.iter().map(|it| &it.source);
            let mut shared = shares.chain(sources).chain(&mounts.working_dir);
            if let Some(path) = shared.find(|path| file.starts_with(path)) {
                bail!(
                    "{} cannot be shared with the command, which could read your login in {}. The \
                     profile keeps the agent's settings and history by itself",
                    path.display(),
                    file.display()
                );
            }
            // The run has a home of its own, and can read the rest of the machine.
            if let Some(folder) = file.parent()
                && !folder.starts_with(&self.user.home)
            {
                mounts.hidden.push(folder.to_owned());
            }
        }
        Ok(())
    }

    fn share_software(&self, program: &Path, search_path: &SearchPath, mounts: &mut MountPlan) {
        let writable = writable_paths(mounts);
        let mut software = Software::new(&self.user.home, &writable);
        for path in &self.spec.read {
            software.add_from_home(path);
        }
        for folder in &search_path.folders {
            software.add_commands_in(folder);
        }
        software.add_script(program);
        if let Some(agent) = search_path.find(OsStr::new(&self.spec.program)) {
            software.add_script(&agent);
        }
        mounts.substitutes.extend(software.into_substitutes());
    }

    fn mount_kept_home(
        &self,
        accounts: &[Account],
        path_variable: &OsStr,
        mounts: &mut MountPlan,
    ) -> Result<()> {
        let home = &self.user.home;
        let project = mounts.working_dir.as_deref().unwrap_or(Path::new("/"));
        let state_folder = user_paths::state_folder(home);
        let mut kept = KeptHome::open(&state_folder, self.name, project, home)?;
        for folder in &self.spec.keep {
            kept.keep(folder)?;
        }
        self.write_files(&kept, accounts)?;

        let git_folder = Path::new(git_settings::FOLDER);
        if !self.spec.keep.iter().any(|it| git_folder.starts_with(it)) {
            kept.keep(git_folder)?;
        }
        let settings = git_settings::settings(home, project);
        kept.replace(Path::new(git_settings::FILE), settings.as_bytes())?;
        let patterns = git_settings::ignored_patterns(home, project);
        kept.replace(Path::new(git_settings::IGNORE_FILE), &patterns)?;
        kept.set_login_path(path_variable)?;

        for substitute in kept.substitutes {
            // What the user has shared read-only stays as it is, and cannot take a new folder.
            let mut read_only = mounts.shares.iter().filter(|share| !share.writable);
            if !read_only.any(|share| substitute.target.starts_with(&share.path)) {
                mounts.substitutes.push(substitute);
            }
        }
        // A share could otherwise show the other projects' files.
        mounts.hidden.push(state_folder.canonicalize()?);
        Ok(())
    }

    fn write_files(&self, kept: &KeptHome, accounts: &[Account]) -> Result<()> {
        let of_accounts = accounts.iter().flat_map(|account| &account.spec.files);
        // Each file is written once, as another run of the project may be reading it.
        let mut by_path = BTreeMap::<&PathBuf, Vec<FileSpec>>::new();
        for (path, file) in self.spec.files.iter().chain(of_accounts) {
            by_path.entry(path).or_default().push(file.clone());
        }
        for login in accounts.iter().flat_map(|account| &account.login) {
            if let Some(placeholder) = &login.spec.placeholder {
                let members = login.placeholder(placeholder)?;
                let changes = by_path.entry(&placeholder.file).or_default();
                changes.push(FileSpec::Json(members));
            }
        }
        for (path, changes) in by_path {
            kept.apply(path, &changes)?;
        }
        Ok(())
    }

    fn variables(&self, accounts: &[Account]) -> Variables {
        let mut variables = Variables::new();
        let of_accounts = accounts.iter().flat_map(|account| &account.spec.variables);
        for (name, value) in self.spec.variables.iter().chain(of_accounts) {
            let value = match value.strip_prefix("~/") {
                Some(path) => self.user.home.join(path).into(),
                None => value.into(),
            };
            variables.insert(name.into(), value);
        }

        let mut passed = git_settings::VARIABLES.to_vec();
        passed.extend(self.spec.pass_variables.iter().map(String::as_str));
        let gateways = accounts.iter().flat_map(|account| &account.spec.base_url);
        passed.extend(gateways.map(|gateway| gateway.variable.as_str()));
        for name in passed {
            if let Some(value) = user_paths::variable(name) {
                variables.insert(name.into(), value.into());
            }
        }
        variables
    }
}

fn writable_paths(mounts: &MountPlan) -> Vec<PathBuf> {
    let named = mounts.shares.iter().filter(|share| share.writable);
    let named = named.map(|share| share.path.clone());
    named.chain(mounts.working_dir.clone()).collect()
}

/// The command's path. Its own name stays, as some programs act by the name of a link.
fn find_command(word: &OsStr, search_path: &SearchPath) -> Result<PathBuf> {
    let not_found = || {
        format!(
            "cannot find `{}` on your PATH, or where installers put it: install it, or give its \
             path",
            word.display()
        )
    };
    if !word.as_encoded_bytes().contains(&b'/') {
        return search_path.find(word).with_context(not_found);
    }
    let path = env::current_dir()?.join(word);
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    let path = folder.zip(path.file_name()).map(|(it, name)| it.join(name));
    path.filter(|path| path.is_file()).with_context(not_found)
}
