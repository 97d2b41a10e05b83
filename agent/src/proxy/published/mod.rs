//! Published ports, which show a run's server on the machine's loopback.
//!
//! Postern holds one socket in the machine's network namespace and one in the run's, and copies
//! bytes between them. The run is handed neither, and the lock opens nothing.

mod connection;
mod machine_port;
mod run_network;

pub use connection::serve_published;
pub use machine_port::listen_on_loopback;
pub use run_network::RunNetwork;
