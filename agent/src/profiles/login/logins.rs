//! Giving a run's proxy the current token of each login.

use std::{
    collections::BTreeSet,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::renewal::Renewal;
use crate::{config::Config, credentials::CallerSecrets, sandbox::User};

/// When the user's own agent refreshes a login, the old access token may stop working at once.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// With less than this left, a token is refreshed before the run starts, and not beside it.
const START_MARGIN: Duration = Duration::from_secs(30);

/// The logins that one run uses.
pub struct Logins {
    user: User,
    renewals: Mutex<Vec<Renewal>>,
}

impl Logins {
    pub fn new(user: User, renewals: Vec<Renewal>) -> Self {
        Self {
            user,
            renewals: Mutex::new(renewals),
        }
    }

    /// The tokens with which the run starts.
    pub fn first_tokens(&self, config: &Config) -> Result<CallerSecrets> {
        let mut secrets = CallerSecrets::default();
        for login in self.renewals.lock().iter_mut() {
            let file = self.user.act(|| login.read())?;
            // Tokens that could not be saved must not be dropped. `keep_fresh` tries again.
            if file.is_some_and(|file| file.expires_within(START_MARGIN))
                && let Err(error) = self.renew_if_due(login, config)
                && !login.has_unsaved_tokens()
            {
                return Err(error);
            }
            self.add_token(login, &mut secrets)?;
        }
        Ok(secrets)
    }

    /// Calls `deliver` whenever the tokens differ from `delivered`, until the sender of `stopped`
    /// is dropped. Returns what went wrong, and was not put right.
    pub fn keep_fresh(
        &self,
        config: &Config,
        mut delivered: CallerSecrets,
        stopped: &Receiver<()>,
        deliver: impl Fn(CallerSecrets) -> Result<()>,
    ) -> BTreeSet<String> {
        let mut renewals = self.renewals.lock();
        let mut problems = BTreeSet::new();
        while !renewals.is_empty()
            && stopped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout)
        {
            let mut current = delivered.clone();
            for login in renewals.iter_mut() {
                if let Err(error) = self.renew_if_due(login, config) {
                    problems.insert(format!("{error:#}"));
                }
                // A file that cannot be read may be half written. Its last token stays in use.
                let _ = self.add_token(login, &mut current);
            }
            // A daemon that is restarting is tried again the next time round.
            if current != delivered && deliver(current.clone()).is_ok() {
                delivered = current;
                problems.clear();
            }
        }
        for login in renewals.iter_mut() {
            if let Err(error) = self.user.act(|| login.save()) {
                problems.insert(format!("cannot save your refreshed login: {error:#}"));
            }
        }
        problems
    }

    fn renew_if_due(&self, login: &mut Renewal, config: &Config) -> Result<()> {
        if !self.user.act(|| Ok(login.needs_work()))? {
            return Ok(());
        }
        // Under sudo, only root may be able to read the corporate proxy's password.
        let network = config.dialler_settings().context(
            "refreshing a login takes the node's `proxy`, whose password you may not read. Use \
             sudo, or start the agent once without Postern",
        )?;
        self.user.act(|| login.renew(network)).with_context(|| {
            format!(
                "cannot refresh your `{}` login (if this lasts, start the agent without Postern, \
                 and log in again)",
                login.name
            )
        })
    }

    /// Once the user has logged out, the token is empty, which refuses the run's requests.
    fn add_token(&self, login: &Renewal, secrets: &mut CallerSecrets) -> Result<()> {
        let file = self.user.act(|| login.read())?;
        let token = file.as_ref().and_then(|file| file.token());
        secrets.insert(
            login.name.as_str(),
            token.unwrap_or_default().to_owned().into(),
        );
        Ok(())
    }
}
