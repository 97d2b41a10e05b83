//! Secrets: where they come from, how they are kept, and how one enters a request.

mod keyring;
mod master;
mod secret;
mod store;
mod strip;

pub use keyring::{Key, Keyring};
pub use master::{MasterKeys, Sealed};
pub use secret::{BadSecret, MASK, Secret, Unavailable};
pub use store::{ClusterSecrets, Store, StoredSecret};
pub use strip::is_credential_header;
