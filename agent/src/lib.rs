//! Postern: one guarded way out for an AI agent's traffic. `docs/architecture.md` is the map.
//!
//! This library is the inside of the `postern` program, open to its tests and benchmarks. It is no
//! interface, and any of it may change in any release.
//!
//! The modules are listed from the top down. Each imports only from those after it, which
//! `cargo xtask imports` checks. A blank line keeps rustfmt from sorting them.
#![doc(hidden)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

// The ways in.
pub mod cli;

pub mod kubernetes;

pub mod daemon;

pub mod learn;

// What `postern run` finds and guards on the user's machine.
pub mod compose;

pub mod profiles;

pub mod workdir;

// Runs: how a workload becomes one, and its lifecycle.
pub mod enroll;

pub mod runs;

pub mod sandbox;

pub mod config;

// A run's ways out.
pub mod proxy;

pub mod dns;

pub mod postgres;

pub mod lock;

// Where audit records go when they leave the node.
pub mod archive;

pub mod otlp;

// Secrets, dialling and the record.
pub mod credentials;

pub mod upstream;

pub mod audit;

// Judging. No sockets, and time is passed in.
pub mod policy;

pub mod links;

pub mod http_tools;

pub mod protocols;

pub mod rules;

pub mod limits;

pub mod address;

pub mod redact;

// Counting what each run makes Postern hold.
pub mod memory;

// Formats and errors.
pub mod document;

pub mod json;

pub mod error;

// Plumbing.
mod http2;

mod files;

pub mod text;

mod netlink;
mod network_namespace;
mod read_ahead;
mod stamp;
mod sys;
mod tasks;
