//! End-to-end tests: the real binary, on the real kernel, with real clients. They need root.

fn world() -> postern_testkit::World {
    postern_testkit::World::new(env!("CARGO_BIN_EXE_postern"))
}
