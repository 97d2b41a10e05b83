//! A run's door for TCP. Each request takes these steps, in an order that the types fix:
//!
//! 1. identify: [`accept`] serves only what the run's own lock steered
//! 2. admit: [`hello`] and [`serve`] end TLS, and [`admit`] parses once
//! 3. decide, and 4. record: [`decide`], after [`inspect`] if the body has a say, and then [`gateway`]
//! 5. dial, and 6. inject: [`send`], which needs a recorded permit for both
//! 7. contain: [`request_body`], [`response_body`] and [`relay`], counted by an [`exchange`]

mod accept;
mod admit;
mod approvals;
mod ca;
mod consent;
mod decide;
mod exchange;
mod forward;
mod framing;
mod gateway;
mod headers;
mod held;
mod hello;
mod inspect;
mod mandate;
mod relay;
mod reply;
mod request_body;
mod response_body;
mod send;
mod serve;
mod socket;
mod tools;
mod upload;
mod wire;

pub use accept::{GATE_ADDRESS, PROXY_ADDRESS, listen};
pub use approvals::{Approvals, Question, Ruling, Waiting};
pub use ca::RunCa;
pub use framing::Watcher;
pub use gateway::Gateway;
pub use mandate::Mandate;
