//! Finds the installed programs, and starts them inside a run or beside it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::{process::finish, world::World};

fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target")
}

/// What `cargo xtask test` took from conda-forge and PyPI.
pub fn tools() -> PathBuf {
    let tools = target_folder().join("tools/clients");
    assert!(
        tools.join("installed").exists(),
        "the clients are not installed: use `cargo xtask test`"
    );
    tools.canonicalize().unwrap()
}

/// The HAProxy that `cargo xtask test` unpacked.
pub fn haproxy() -> PathBuf {
    let program = target_folder().join("tools/haproxy/usr/sbin/haproxy");
    program
        .canonicalize()
        .expect("HAProxy is not installed: use `cargo xtask test`")
}

/// What `cargo xtask engines` installed.
pub fn engines() -> PathBuf {
    let engines = target_folder().join("tools/engines");
    assert!(
        engines.join("installed").exists(),
        "the engines are not installed: use `cargo xtask engines`"
    );
    engines.canonicalize().unwrap()
}

/// The one that built these tests, as rustup's proxies need a home that the run does not have.
pub fn rust_toolchain() -> PathBuf {
    Path::new(env!("CARGO"))
        .canonicalize()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .into()
}

fn search_path() -> String {
    let tools = tools();
    let rust = rust_toolchain();
    format!(
        "{}/bin:{}/bin:/usr/sbin:/usr/bin:/usr/local/bin",
        tools.display(),
        rust.display()
    )
}

/// A script under `postern run`, which is told nothing but where the programs are.
pub fn inside(world: &World, script: &str) -> Command {
    let tools = tools();
    let rust = rust_toolchain();
    let mut command = world.run_with(&[
        "--read",
        tools.to_str().unwrap(),
        "--read",
        rust.to_str().unwrap(),
    ]);
    command
        .env("PATH", search_path())
        .args(["bash", "-euo", "pipefail", "-c", script]);
    command
}

/// The output of a script that must succeed under `postern run`.
#[track_caller]
pub fn run(world: &World, script: &str) -> String {
    finish(&mut inside(world, script)).ok()
}

/// Outside any run.
pub fn outside(world: &World, program: &str) -> Command {
    let mut command = world.command(program);
    command.env("PATH", search_path());
    command
}

/// Prepares a server's files, outside any run and out of its sight.
#[track_caller]
pub fn prepare(world: &World, script: &str) -> String {
    finish(
        outside(world, "bash")
            .current_dir(world.path(""))
            .args(["-euo", "pipefail", "-c", script]),
    )
    .ok()
}

/// Builds the Go program `work/NAME` from `sources`, which are files in `work`.
#[track_caller]
pub fn build_go(world: &World, name: &str, sources: &[&str]) {
    // Outside any run, the compiled standard library can be kept for next time.
    let cache = target_folder().join("tmp/go");
    // Most of a first build goes on that library.
    let unoptimised = "-gcflags=all=-N -l -dwarf=false";
    finish(
        outside(world, "go")
            .env("GOCACHE", cache)
            .env("CGO_ENABLED", "0")
            .args(["build", unoptimised, "-o", name])
            .args(sources),
    )
    .ok();
}
