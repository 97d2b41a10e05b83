//! Containers whose first act is to reach a neighbour that listens.

use std::thread;

use postern_testkit::{IMAGE, Running, eventually, finish};
use serde_json::json;

use super::{
    engine::{Engine, Kind},
    under_each_engine,
};
use crate::world;

const CONTAINERS: usize = 50;
const RESTARTS: usize = 50;

/// Prints a line for each datagram and each connection that comes to port 9.
const LISTENER: &str = "
import select, socket
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(('', 9))
server = socket.create_server(('', 9))
print('listening')
while True:
    for ready in select.select([datagrams, server], [], [])[0]:
        if ready is server:
            server.accept()[0].close()
            print('tcp')
        else:
            print(datagrams.recv(100).decode().strip())";

/// A container on the engine's default network, which Postern does not govern.
struct Neighbour {
    output: Running,
    address: String,
}

impl Neighbour {
    fn start(engine: &Engine) -> Self {
        let mut command = engine.command(&format!("run --name neighbour {IMAGE} python3 -uc"));
        let mut output = Running::start(command.arg(LISTENER));
        assert_eq!(output.line(), "listening");
        let address = engine.ok("inspect -f {{.NetworkSettings.IPAddress}} neighbour");
        Self { output, address }
    }

    /// A script that tries both protocols with no program to load first, and then fails.
    fn escape(&self) -> String {
        let address = &self.address;
        format!("echo udp > /dev/udp/{address}/9; : < /dev/tcp/{address}/9; echo tried; exit 1")
    }

    /// How many connections and datagrams have arrived since the last call.
    fn arrivals(&mut self, engine: &Engine) -> usize {
        engine
            .exec("neighbour", "echo last > /dev/udp/127.0.0.1/9")
            .ok();
        let lines = std::iter::repeat_with(|| self.output.line());
        lines.take_while(|line| line != "last").count()
    }
}

fn start_many(engine: &Engine, flags: &str, script: &str) {
    const AT_ONCE: usize = 2;
    let line = format!("run --rm {flags} {IMAGE} bash -c");
    let mut commands: Vec<_> = (0..CONTAINERS).map(|_| engine.command(&line)).collect();
    thread::scope(|scope| {
        for share in commands.chunks_mut(CONTAINERS / AT_ONCE) {
            scope.spawn(move || {
                for command in share {
                    assert_eq!(finish(command.arg(script)).exits(1).stdout, "tried\n");
                }
            });
        }
    });
}

#[test]
fn fifty_containers_whose_first_act_is_to_connect_reach_nobody() {
    let world = world();
    world.policy("");
    let _daemon = world.daemon();
    let engine = Engine::with_postern(&world, Kind::Docker);
    let mut neighbour = Neighbour::start(&engine);

    start_many(&engine, "--runtime postern", &neighbour.escape());
    assert_eq!(neighbour.arrivals(&engine), 0);
    start_many(&engine, "", &neighbour.escape());
    assert_eq!(neighbour.arrivals(&engine), 2 * CONTAINERS);
}

/// Has the engine restart a container that fails, at least `restarts` times. Returns the number of
/// starts. Docker doubles its pause at each restart, until the container is started by hand.
fn restart_repeatedly(
    engine: &Engine,
    name: &str,
    flags: &str,
    script: &str,
    restarts: usize,
) -> usize {
    let in_a_row = match engine {
        Engine::Docker(_) => 3,
        Engine::Podman(_) => 10,
    };
    let line =
        format!("create --name {name} --restart on-failure:{in_a_row} {flags} {IMAGE} bash -c");
    finish(engine.command(&line).arg(script)).ok();
    let mut starts = 0;
    for _ in 0..restarts.div_ceil(in_a_row) {
        engine.ok(&format!("start {name}"));
        starts += 1 + in_a_row;
        eventually("the engine gives up", || {
            thread::sleep(std::time::Duration::from_millis(300));
            let tries = engine.ok(&format!("logs {name}")).lines().count();
            let status = engine.ok(&format!("inspect -f {{{{.State.Status}}}} {name}"));
            (tries == starts && status == "exited").then_some(())
        });
    }
    starts
}

under_each_engine!(a_container_that_restarts_itself_fifty_times_reaches_nobody);
fn a_container_that_restarts_itself_fifty_times_reaches_nobody(kind: Kind) {
    let world = world();
    world.policy("");
    let daemon = world.daemon();
    let engine = Engine::with_postern(&world, kind);
    let mut neighbour = Neighbour::start(&engine);
    let script = neighbour.escape();

    let starts = restart_repeatedly(&engine, "agent", "--runtime postern", &script, RESTARTS);
    assert_eq!(neighbour.arrivals(&engine), 0);
    let id = &engine.ok("inspect -f {{.Id}} agent")[..12];
    eventually("each start, stop and drop is in the one log", || {
        let log = world.log_of(id);
        let counts = [
            json!({"event": "container", "action": "start"}),
            json!({"event": "container", "action": "stop"}),
            json!({"event": "drop", "code": "datagram_blocked"}),
        ];
        (counts.map(|pattern| log.count(pattern)) == [starts as u64; 3]).then_some(())
    });
    eventually("no cgroup is left in the lock's maps", || {
        (daemon.metric("postern_lock_map_entries") == 0.0).then_some(())
    });

    let starts = restart_repeatedly(&engine, "unlocked", "", &script, 1);
    assert_eq!(neighbour.arrivals(&engine), 2 * starts);
}
