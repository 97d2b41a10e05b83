//! The audit log: a hash-chained, signed file for each run. `docs/audit.md` defines the format.

mod chain;
mod changed_file;
mod coalesce;
mod key;
mod log;
mod read;
mod record;
mod report;
#[cfg(test)]
pub(crate) mod tests;
mod usage;
mod verify;

pub use chain::{Hash, Signature};
pub use changed_file::ChangedFile;
pub use key::{PublicKey, SigningKey};
pub use log::{AuditLog, LogSettings, Observer, RecordedPermit};
pub use read::{Lines, is_in_use};
pub use record::{Decision, Entry, LogName, ModelUsage, Record, RecordKind};
pub use report::report;
pub use usage::UsageCounters;
pub use verify::{Verification, verify};
