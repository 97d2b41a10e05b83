//! Secrets: where they come from, how they are kept, and how one enters a request.
//!
//! A run's [`Keyring`] has a [`Key`] for each credential, which gives the [`Pass`] that a request carries.
//! Where that has to be read from Vault or minted, a `lease` renews it by sending a [`Courier`] on errands.

mod aws;
mod errand;
mod grants;
mod holdings;
mod keyring;
mod lease;
mod master;
mod mint;
mod pass;
mod secret;
mod store;
mod strip;
#[cfg(test)]
mod tests;
mod vault;

pub use aws::{ChunkSigner, Signer, Unsignable};
pub use errand::{Answer, Courier, Errand, Setback};
pub use keyring::{Key, Keyring};
pub use master::{MasterKeys, Sealed};
pub use pass::Pass;
pub use secret::{BadSecret, MASK, Secret, Unavailable};
pub use store::{ClusterSecrets, Store, StoredSecret};
pub use strip::is_credential_header;
