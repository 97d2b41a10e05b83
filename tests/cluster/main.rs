//! The real chart and image on a real cluster. `cargo xtask cluster test` provides it.

mod admission;
mod chart;
mod cluster;
mod gvisor;
mod outages;
mod pods;
