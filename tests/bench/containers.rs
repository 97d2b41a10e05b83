//! How much `postern oci` adds to the start of a container, under real Docker and Podman.

use std::{process::Command, time::Instant};

use postern_testkit::{Docker, IMAGE, Podman, Running, World, finish};
use serde_json::json;

use crate::{percentile, world};

const ROUNDS: usize = 50;
const RUNTIMES: [&str; 2] = ["runc", "postern"];

pub fn run() {
    let world = world();
    world.usual_policy("");
    let _daemon = world.daemon();
    println!("| Start | runc (ms) | Through Postern (ms) | Added (ms) | Ratio |");
    println!("|---|--:|--:|--:|--:|");

    let docker = Docker::start(&world, &json!({}));
    register(&world, "docker", docker.program(&world.binary));
    measure("Docker", |arguments| docker.command(arguments));
    drop(docker);

    let podman = Podman::start(&world, "");
    register(&world, "podman", podman.program(&world.binary));
    measure("Podman", |arguments| podman.command(arguments));
}

fn register(world: &World, engine: &str, mut postern: Command) {
    postern.args(["setup", engine, "--yes", "--policy"]);
    finish(postern.arg(world.path("policy.yaml"))).ok();
}

/// The two runtimes take turns, so that a busy moment slows both.
fn measure(title: &str, engine: impl Fn(&[&str]) -> Command) {
    let mut first_starts = [Vec::new(), Vec::new()];
    let mut restarts = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (index, runtime) in RUNTIMES.into_iter().enumerate() {
            let mut create = engine(&["create", "--name", "box", "--runtime", runtime]);
            finish(create.args([IMAGE, "echo", "started"])).ok();
            for samples in [&mut first_starts, &mut restarts] {
                samples[index].push(time_to_first_line(engine(&["start", "--attach", "box"])));
            }
            finish(&mut engine(&["rm", "box"])).ok();
        }
    }
    for (start, samples) in [("first start", first_starts), ("restart", restarts)] {
        let [plain, wrapped] = samples.map(|samples| percentile(&samples, 0.5));
        println!(
            "| {title}, {start} | {plain:.0} | {wrapped:.0} | {:.0} | {:.2}× |",
            wrapped - plain,
            wrapped / plain
        );
    }
}

/// In milliseconds.
fn time_to_first_line(mut command: Command) -> f64 {
    let began = Instant::now();
    let mut container = Running::start(&mut command);
    assert_eq!(container.line(), "started");
    let elapsed = began.elapsed();
    container.finish().ok();
    elapsed.as_secs_f64() * 1e3
}
