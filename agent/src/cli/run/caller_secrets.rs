//! Gathering the secrets that the caller brings for a run.

use std::{
    collections::BTreeMap,
    env,
    path::PathBuf,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use anyhow::Result;
use zeroize::Zeroizing;

use crate::{
    credentials::{CallerSecrets, Secret},
    files,
    policy::spec::{LocalSource, PolicySpec},
    text,
};

/// As often as the proxy reads its own secret files.
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// The secret files that this process reads on the daemon's behalf, each by the name of its secret.
#[derive(Default)]
pub struct SecretFiles(BTreeMap<String, PathBuf>);

/// Turns the policy's `env` and `file` secrets into the caller's, as the daemon must read neither
/// its own environment nor a file for an ordinary user.
pub fn take_over_local_secrets(policy: &mut PolicySpec) -> SecretFiles {
    let mut files = SecretFiles::default();
    for (index, credential) in policy.credentials.values_mut().enumerate() {
        match credential.local_source() {
            Some(LocalSource::Env(variable)) => credential.take_from_caller(variable),
            Some(LocalSource::File(path)) => {
                let name = format!("POSTERN_FILE_{index}");
                files.0.insert(name.clone(), path);
                credential.take_from_caller(name);
            }
            _ => {}
        }
    }
    files
}

/// The values of the policy's `caller` secrets, and no others. Those that are neither in `found`
/// nor in `files` are environment variables.
pub fn gather(policy: &PolicySpec, mut found: CallerSecrets, files: &SecretFiles) -> CallerSecrets {
    let names = policy.caller_secret_names();
    found.extend(files.read());
    found.retain(|name| names.contains(name));
    for name in names {
        if !found.contains(&name)
            && let Ok(value) = env::var(&name)
        {
            found.insert(name, value.into());
        }
    }
    found
}

impl SecretFiles {
    /// A file that cannot be read counts as empty, which refuses its credential's requests.
    fn read(&self) -> CallerSecrets {
        let mut secrets = CallerSecrets::default();
        for (name, path) in &self.0 {
            let bytes = files::read_bounded(path, Secret::MAX_INPUT_BYTES).unwrap_or_default();
            let value = text::decode(&Zeroizing::new(bytes)).unwrap_or_default();
            secrets.insert(name, value.into());
        }
        secrets
    }

    /// Calls `renew` whenever a file has changed, until the sender of `stopped` is dropped.
    pub fn watch(&self, stopped: &Receiver<()>, renew: &dyn Fn(CallerSecrets) -> Result<()>) {
        let mut delivered = self.read();
        while stopped.recv_timeout(FILE_CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let current = self.read();
            // A daemon that is restarting is tried again the next time round.
            if current != delivered && renew(current.clone()).is_ok() {
                delivered = current;
            }
        }
    }
}
