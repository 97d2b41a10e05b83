//! Real container engines with the real binary. These tests need root, and the programs that
//! `cargo xtask engines` installs.

mod examples;
mod neighbours;
mod published_ports;
mod server;
mod smoke;
mod wrapper;

use postern_testkit::World;

fn world() -> World {
    World::new(env!("CARGO_BIN_EXE_postern"))
}
