//! Keeping one login's access token fresh, without logging the user out.
//!
//! A refresh token may work only once, and the user's own agent and other runs share it. So the
//! file is the only truth: it is read again under the agent's locks, and written before they go.

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use super::{
    endpoint::EndpointCall,
    file::LoginFile,
    grant::{Grant, Tokens},
    locks::Locks,
};
use crate::{
    profiles::{spec::LoginSpec, user_paths},
    text::Name,
    upstream::DiallerSettings,
};

/// A token is renewed this long before it expires, as the agents do.
const RENEWAL_MARGIN: Duration = Duration::from_mins(5);
/// The pause after an attempt. It doubles with each failure.
const MIN_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_mins(5);
const ROOM_FOR_LONGER_TOKENS: usize = 16 << 10;

/// One of the user's logins. All of its methods must be called with the user's rights.
pub struct Renewal {
    /// The name of the run's credential.
    pub name: Name,
    spec: LoginSpec,
    home: PathBuf,
    /// The file of the agent's program.
    program: PathBuf,
    /// By the wall clock, which goes on while the machine sleeps.
    next_attempt: SystemTime,
    pause: Duration,
    /// Tokens that have come, and are not in the file yet.
    unsaved: Option<Rotation>,
}

/// The result of spending one refresh token.
struct Rotation {
    spent: Zeroizing<String>,
    tokens: Tokens,
    time: SystemTime,
}

impl Renewal {
    pub fn new(name: Name, spec: LoginSpec, home: PathBuf, program: PathBuf) -> Self {
        Self {
            name,
            spec,
            home,
            program,
            next_attempt: SystemTime::UNIX_EPOCH,
            pause: MIN_PAUSE,
            unsaved: None,
        }
    }

    /// The login as it is now, which the user's own agent may have renewed. `None` if the user has
    /// logged out.
    pub fn read(&self) -> Result<Option<LoginFile>> {
        let mut file = LoginFile::open(&self.spec, &self.home)?;
        if let Some(file) = &mut file
            && let Some(rotation) = &self.unsaved
            && let Some(refresh) = &self.spec.refresh
        {
            rotation.tokens.put_in(file, refresh, rotation.time);
        }
        Ok(file)
    }

    /// Whether it is time to call [`Self::renew`].
    pub fn needs_work(&self) -> bool {
        let is_due = || matches!(self.read_if_due(), Ok(Some(_)));
        SystemTime::now() >= self.next_attempt && (self.unsaved.is_some() || is_due())
    }

    pub fn has_unsaved_tokens(&self) -> bool {
        self.unsaved.is_some()
    }

    fn read_if_due(&self) -> Result<Option<LoginFile>> {
        let file = self.read()?;
        Ok(file.filter(|file| file.expires_within(RENEWAL_MARGIN)))
    }

    pub fn renew(&mut self, network: DiallerSettings) -> Result<()> {
        let result = self.save().and_then(|()| self.spend_refresh_token(network));
        self.pause = match result {
            Ok(()) => MIN_PAUSE,
            Err(_) => MAX_PAUSE.min(self.pause * 2),
        };
        self.next_attempt = SystemTime::now() + self.pause;
        result
    }

    fn spend_refresh_token(&mut self, network: DiallerSettings) -> Result<()> {
        let Some(refresh) = &self.spec.refresh else {
            return Ok(());
        };
        let locks = Locks::acquire(&refresh.locks, &self.home)?;
        // Whoever held the locks may have done the work.
        let Some(file) = self.read_if_due()? else {
            return Ok(());
        };
        // New tokens that could not be saved would leave the user with a spent one.
        let folder = file.path.parent().unwrap_or(&file.path);
        let room = vec![0; file.path.metadata()?.len() as usize + ROOM_FOR_LONGER_TOKENS];
        NamedTempFile::new_in(folder)
            .and_then(|mut probe| probe.write_all(&room))
            .with_context(|| format!("cannot write in {}", folder.display()))?;

        let grant = Grant::new(refresh, &file, &self.program)?;
        let call = EndpointCall {
            url: &refresh.url,
            credential: &self.name,
            network,
            log_folder: &user_paths::logins_folder(&self.home),
        };
        let response = call.refresh(grant, || locks.touch())?;
        if !response.status.is_success() {
            // Its own words could quote a token.
            bail!("{} answered {}", refresh.url, response.status.as_u16());
        }
        let tokens = serde_json::from_slice(&response.body)
            .map_err(|_| anyhow!("{} did not answer with a token", refresh.url))?;
        self.unsaved = Some(Rotation {
            spent: file.refresh_token().unwrap_or_default().to_owned().into(),
            tokens,
            time: SystemTime::now(),
        });
        self.save()
    }

    /// Writes any unsaved tokens into the file as it is now, whose other members may have changed.
    pub fn save(&mut self) -> Result<()> {
        let (Some(rotation), Some(refresh)) = (&self.unsaved, &self.spec.refresh) else {
            return Ok(());
        };
        let _locks = Locks::acquire(&refresh.write_locks, &self.home)?;
        // If the user has since logged out, or in again, the file is right as it is.
        if let Some(mut file) = LoginFile::open(&self.spec, &self.home)?
            && file.refresh_token() == Some(&rotation.spent)
        {
            rotation.tokens.put_in(&mut file, refresh, rotation.time);
            file.save()?;
        }
        self.unsaved = None;
        Ok(())
    }
}
