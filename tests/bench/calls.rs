//! Many model calls at once, each a long conversation and a stream of small events.

use std::time::{Duration, SystemTime};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use postern::protocols::model::Operation;
use postern_testkit::{Body, KEY, Protocols, World, model_stream};
use serde_json::json;

use crate::{cpu_seconds, models::conversation, peers, percentile, world};

const ROUNDS: usize = 3;
const CALLS: usize = 200;
const REQUEST_BYTES: usize = 200_000;
const EVENTS: usize = 1000;
/// A model writes some fifty tokens a second.
const EVENT_INTERVAL: Duration = Duration::from_millis(20);
/// The events of a call's first two seconds, within which all the other calls have begun.
const EARLY_EVENTS: usize = 100;
const MODEL_RULES: &str = "    model: {api: anthropic, models: [m]}
limits: {sentBytes: 64GiB, receivedBytes: 64GiB, inputTokens: 1000000000, outputTokens: 1000000000}";

/// What one way to the provider took.
#[derive(Default)]
struct Rounds {
    /// The CPU seconds of each round.
    cpu: Vec<f64>,
    /// The microseconds that each event of one call in each round took to arrive.
    delays: Vec<f64>,
    /// Those of the `delays` that are not of early events.
    later_delays: Vec<f64>,
}

impl Rounds {
    /// `shell` runs a command in the working folder. `h2load` makes every call but the timed one.
    fn add(&mut self, world: &World, way: &Way, shell: impl FnOnce(&str) -> String) {
        let Way {
            host,
            port,
            key,
            proxy,
        } = way;
        let others = CALLS - 1;
        let authorization = key.map(|key| format!("-H 'Authorization: Bearer {key}'"));
        let before = proxy.map(cpu_seconds);
        let report = shell(&format!(
            "rm -f delays; python3 calls.py {host} {port} {} > delays &
             h2load --h1 -c {others} -n {others} -d call.json -H 'Content-Type: application/json' \
                 {} https://{host}:{port}/v1/messages; wait",
            key.unwrap_or_default(),
            authorization.unwrap_or_default(),
        ));
        let after = proxy.map(cpu_seconds);
        self.cpu
            .extend(after.zip(before).map(|(after, before)| after - before));

        let is_whole = report.contains(&format!(" {others} succeeded"));
        assert!(is_whole, "not every call came whole: {report}");
        let delays = world.read("work/delays");
        assert_eq!(delays.lines().count(), EVENTS);
        let microseconds = |line: &str| line.parse::<f64>().unwrap() / 1e3;
        let delays = Vec::from_iter(delays.lines().map(microseconds));
        self.later_delays.extend(&delays[EARLY_EVENTS..]);
        self.delays.extend(delays);
    }
}

/// Where the clients connect.
struct Way {
    host: &'static str,
    port: u16,
    /// For a client that has no proxy to add it.
    key: Option<&'static str>,
    /// The process whose CPU is counted.
    proxy: Option<i32>,
}

async fn provide(request: Request<Incoming>) -> Response<Body> {
    assert_eq!(request.headers()["authorization"], format!("Bearer {KEY}"));
    request.into_body().collect().await.unwrap();
    let now = || {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap()
            .as_nanos()
            .to_string()
    };
    model_stream(EVENTS, EVENT_INTERVAL, now)
}

/// Writes the body of a call to `call.json`.
pub fn write_call(world: &World) {
    let call = conversation(Operation::Messages, false, REQUEST_BYTES);
    let call = call.replacen('{', r#"{"stream": true, "max_tokens": 4096, "#, 1);
    world.write("work/call.json", call);
}

pub fn run() {
    let world = world();
    world.serve(443, Protocols::Http1, provide);
    write_call(&world);
    world.write("work/calls.py", include_str!("calls.py"));
    let peers = peers::start_fastest(&world);
    world.usual_policy(MODEL_RULES);
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "bench");

    let outside =
        |command: &str| world.sh(&format!("export SSL_CERT_FILE=../origin-ca.pem; {command}"));
    let on_loopback = |port, key, proxy| Way {
        host: "127.0.0.1",
        port,
        key,
        proxy,
    };
    let through_postern = Way {
        host: "api.test",
        ..on_loopback(443, None, Some(daemon.process.pid()))
    };
    let mut direct = Rounds::default();
    let mut own = Rounds::default();
    let mut others = [Rounds::default(), Rounds::default()];
    for _ in 0..ROUNDS {
        direct.add(&world, &on_loopback(443, Some(KEY), None), outside);
        own.add(&world, &through_postern, |command| container.ask(command));
        for (peer, rounds) in peers.iter().zip(&mut others) {
            let way = on_loopback(peer.port, None, Some(peer.process.pid()));
            rounds.add(&world, &way, outside);
        }
    }
    let log = world.log_of("bench");
    let outcomes = log.all(json!({"event": "outcome"}));
    let metered = outcomes
        .iter()
        .filter(|it| it["usage"]["outputTokens"] == EVENTS);
    assert_eq!(
        metered.count(),
        ROUNDS * CALLS,
        "not every call was metered"
    );

    println!(
        "| Proxy | CPU for a call (ms) | To the better of nginx and HAProxy | Added to an event: p50 (µs) | p99 (µs) | p99 after 2 s (µs) |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let cpu = |rounds: &Rounds| percentile(&rounds.cpu, 0.5);
    let better = cpu(&others[0]).min(cpu(&others[1]));
    let names = peers.iter().map(|peer| peer.name);
    for (name, rounds) in [("Postern's daemon", &own)]
        .into_iter()
        .chain(names.zip(&others))
    {
        let added = |share| percentile(&rounds.delays, share) - percentile(&direct.delays, share);
        let added_later =
            percentile(&rounds.later_delays, 0.99) - percentile(&direct.later_delays, 0.99);
        println!(
            "| {name} | {:.1} | {:.2}× | {:.0} | {:.0} | {added_later:.0} |",
            cpu(rounds) * 1e3 / CALLS as f64,
            cpu(rounds) / better,
            added(0.5),
            added(0.99),
        );
    }
}
