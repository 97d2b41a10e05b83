//! The audit log: a hash-chained, signed file for each run. `docs/audit.md` defines the format.

mod chain;
mod changed_files;
mod coalesce;
mod key;
mod log;
mod read;
mod receipt;
mod recent_refusals;
mod record;
mod report;
pub mod summary;
#[cfg(test)]
pub(crate) mod tests;
mod usage;
mod verify;

pub use chain::{Hash, Signature};
pub use changed_files::{ChangedFile, ChangedFiles};
pub use key::{PublicKey, SigningKey};
pub use log::{AuditLog, LogSettings, NoObserver, Observer, RecordedPermit};
pub use read::{Lines, is_in_use};
pub use receipt::{Opened, PushReport, Receipt};
pub use recent_refusals::RecentRefusal;
pub use record::{Decision, Entry, LogName, ModelUsage, PUBLISHED_PROTOCOL, Record, RecordKind};
pub use report::report;
pub use usage::UsageCounters;
pub use verify::{Verification, verify};
