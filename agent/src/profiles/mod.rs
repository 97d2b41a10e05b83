//! Profiles: what each coding agent needs in order to run behind Postern.

use std::{collections::BTreeMap, ffi::OsString, sync::mpsc::Receiver};

use anyhow::Result;

use crate::{
    config::Config,
    credentials::CallerSecrets,
    policy::spec::PolicySpec,
    sandbox::{MountPlan, User},
};

/// One agent's profile.
pub struct Profile;

/// A profile's part of a run's policy.
#[derive(Default)]
pub struct ProfilePolicy {
    pub spec: PolicySpec,
    pub notices: Vec<String>,
}

/// What a profile gives one run.
pub struct PreparedProfile {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    /// These win over Postern's own placeholders and the inherited variables, and `--env` over them.
    pub variables: BTreeMap<OsString, OsString>,
    /// The first values of the `caller` secrets that come from logins.
    pub secrets: CallerSecrets,
}

impl Profile {
    /// `name` is a path only if the user gave one to `--profile` or in a policy.
    pub fn find(_name: &str, _user: &User) -> Result<Option<Self>> {
        Ok(None)
    }

    /// The names of the built-in profiles.
    pub fn names() -> Vec<&'static str> {
        Vec::new()
    }

    /// The policy for whichever key or login the user has.
    pub fn policy(&self, _user: &User) -> Result<ProfilePolicy> {
        Ok(ProfilePolicy::default())
    }

    /// Called before the sandbox is built.
    pub fn prepare(
        &self,
        _user: &User,
        words: &[OsString],
        _mounts: &mut MountPlan,
    ) -> Result<PreparedProfile> {
        Ok(PreparedProfile {
            words: words.to_vec(),
            variables: BTreeMap::new(),
            secrets: CallerSecrets::default(),
        })
    }
}

impl PreparedProfile {
    /// Runs on a thread of its own until the sender of `stopped` is dropped. `renew` gives the run's
    /// proxy new values for secrets that its policy takes from the caller.
    pub fn keep_logins_fresh(
        &self,
        _config: &Config,
        _stopped: &Receiver<()>,
        _renew: &(dyn Fn(CallerSecrets) -> Result<()> + Sync),
    ) {
    }
}
