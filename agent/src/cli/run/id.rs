//! Naming a run.

use std::time::SystemTime;

use anyhow::Result;

use crate::{cli::output::print_notice, files, runs::check_run_id, text::Name};

/// A run's id, which the user gave or Postern generated.
pub struct RunId {
    pub name: Name,
    /// The user did not choose the id, and so has to be told it.
    is_generated: bool,
}

impl RunId {
    pub fn or_new(given: &Option<Name>) -> Result<Self> {
        let name = match given {
            Some(name) => name.clone(),
            None => Name::for_run(SystemTime::now(), files::random_bytes()?),
        };
        check_run_id(&name)?;
        Ok(Self {
            name,
            is_generated: given.is_none(),
        })
    }

    /// Tells the user an id that Postern has generated.
    pub(super) fn announce(&self) {
        if self.is_generated {
            print_notice(&format!("this is run {}", self.name));
        }
    }
}
