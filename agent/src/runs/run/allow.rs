//! Lifting one of a live run's refusals, for `postern allow`.

use std::sync::Arc;

use anyhow::Context as _;

use super::Run;
use crate::{
    audit::{RecentRefusal, Record, RecordKind},
    error::ErrorCode,
    policy::{Allowance, NotAllowable},
    runs::state::RunState,
    text::Name,
    upstream,
};

/// The reason why a refusal was not lifted.
#[derive(Debug, thiserror::Error)]
pub enum AllowError {
    #[error("the run has no recent refusal with this number")]
    NoSuchRefusal,
    #[error("the run has ended, or is held")]
    NotServed,
    #[error("a pod's policy is changed through Kubernetes")]
    Pod,
    #[error(transparent)]
    NotAllowable(#[from] NotAllowable),
    #[error("with the rule, it would still be refused ({})", .0.code())]
    StillRefused(ErrorCode),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl Run {
    /// The rule that would lift `refusal`, under the policy that is in force now.
    pub fn allowance_for(&self, refusal: &RecentRefusal) -> Result<Allowance, AllowError> {
        if self.pod().is_some() {
            return Err(AllowError::Pod);
        }
        let snapshot = self.proxy().ok_or(AllowError::NotServed)?.snapshot();
        let allowance = refusal.allowance(&snapshot.policy)?;
        let own = upstream::own_addresses().map_err(anyhow::Error::from)?;
        allowance.check_on_node(&snapshot.dialler.settings.addresses, &own)?;
        Ok(allowance)
    }

    /// Adds the rule for the refusal `number` to the run's policy, once that is on record.
    pub fn allow(self: &Arc<Self>, number: u64, operator: &Name) -> Result<Allowance, AllowError> {
        let _policy_guard = self.lock_policy()?;
        let mut refusals = self.audit.recent_refusals().into_iter();
        let refusal = refusals.find(|refusal| refusal.number == number);
        let allowance = self.allowance_for(&refusal.ok_or(AllowError::NoSuchRefusal)?)?;

        let state = self.state();
        let widened = self.services.compile_stored_policy(&RunState {
            policy: allowance.added_to(&state.policy),
            ..state
        })?;
        allowance
            .check_passes(&widened)
            .map_err(AllowError::StillRefused)?;

        let record = Record {
            request: Some(number),
            operator: Some(operator.clone()),
            action: Some("allow".into()),
            rule: Some(allowance.rule.as_str().into()),
            credential: allowance.credential.clone(),
            ..Record::new(RecordKind::Operator).with_authority(allowance.authority())
        };
        self.audit
            .record(&record)
            .context("the run's audit log cannot be written")?;
        self.replace_policy(widened, Some(operator))?;
        Ok(allowance)
    }
}
