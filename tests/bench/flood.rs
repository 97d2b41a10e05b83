//! What a quiet run feels while its neighbour floods.

use std::{fs, time::Instant};

use postern_testkit::FLOODS;

use crate::{load::Load, peers, world};

/// The quiet run has an origin to itself. At the neighbour's, it would queue behind the flood
/// whatever Postern did.
const QUIET_POLICY: &str = "credentials:
  key: {hosts: ['api.test:8443'], secret: {env: TEST_KEY}, inject: bearer, UPSTREAM}
services:
  api: {host: api.test, port: 8443, credential: key, allow: ['GET /**']}";

pub fn run() {
    let world = world();
    let loud_origin = world.origin();
    world.write("site/page", "welcome\n");
    let _quiet_origin = peers::origin_on(&world, 8443);
    println!(
        "| The neighbour | Median (ms) | p99 (ms) | Daemon's peak memory (MiB) | Neighbour's log (KiB/s) |"
    );
    println!("|---|--:|--:|--:|--:|");
    for (index, flood) in [None]
        .into_iter()
        .chain(FLOODS.iter().map(Some))
        .enumerate()
    {
        let daemon = world.daemon();
        let mut quiet = world.container();
        let id = format!("loud-{index}");
        world.policy(QUIET_POLICY);
        world.attach(&mut quiet, &format!("quiet-{index}"));
        world.usual_policy("");
        let _loud = flood.map(|flood| flood.start(&world, &id));
        let log = world.path(&format!("state/runs/{id}/audit.jsonl"));
        let logged = || fs::metadata(&log).map_or(0, |it| it.len());

        let began = Instant::now();
        let before = logged();
        let load = Load {
            arguments: "--h1 --rps 200 https://api.test:8443/page",
            requests: 2000,
            body_bytes: 8,
        };
        let timing = load.apply(&world, |command| quiet.ask(command));
        println!(
            "| {} | {:.2} | {:.2} | {} | {:.0} |",
            flood.map_or("Idle", |it| it.title),
            timing.median / 1e3,
            timing.p99 / 1e3,
            daemon.process.kibibytes("VmHWM") / 1024,
            (logged() - before) as f64 / 1024.0 / began.elapsed().as_secs_f64()
        );
        loud_origin.take();
    }
}
