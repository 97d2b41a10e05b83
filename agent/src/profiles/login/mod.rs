//! The user's logins, which the process that started a run holds on the run's behalf.
//!
//! The run gets a placeholder file. Its proxy gets the access token, as a `caller` secret. The
//! refresh token stays in the user's own file, and goes only to the token endpoint.

mod asker;
mod endpoint;
mod file;
mod grant;
mod locks;
mod logins;
mod renewal;

pub use asker::{Asker, check_plain};
pub use file::LoginFile;
pub use logins::Logins;
pub use renewal::Renewal;
