//! `postern learn`. The origins are in this test's namespace, at a public-looking address. Postern
//! runs in a second namespace, whose one link leads here, so that the address is not its node's
//! own.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener},
    process::Command,
};

use postern_testkit::{Finished, Origin, Protocols, World, finish};

use crate::world;

const PUBLIC: Ipv4Addr = Ipv4Addr::new(93, 184, 216, 1);

fn internet() -> (World, Origin) {
    let world = world();
    world.sh(&format!(
        "ip netns add node; ip link add outer type veth peer name inner netns node
        ip address add {PUBLIC}/30 dev outer; ip link set outer up
        ip -n node address add 93.184.216.2/30 dev inner; ip -n node link set inner up; ip -n node link set lo up"
    ));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let node = std::fs::File::open("/run/netns/node").unwrap();
            nix::sched::setns(node, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
            world.dns_server(|name, _| match name {
                "missing.test" => Some(Vec::new()),
                "private.wild.test" => Some(vec![Ipv4Addr::new(127, 0, 0, 9)]),
                _ => Some(vec![PUBLIC]),
            });
        });
    });
    world.configure("dns: {servers: [127.0.0.1]}\nextraCaFile: origin-ca.pem");
    let origin = world.origin();
    (world, origin)
}

fn on_node(world: &World, flags: &str, script: &str) -> Command {
    let plain = world.postern(&[]);
    let mut command = world.command("nsenter");
    command.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    command
        .arg("--net=/run/netns/node")
        .arg(&world.binary)
        .args(flags.split(' '));
    command.args(["--", "bash", "-ec", script]);
    command
}

fn postern(world: &World, flags: &str, script: &str) -> Finished {
    finish(&mut on_node(world, flags, script))
}

/// Without its first lines, which are always the same.
fn learned(world: &World) -> String {
    world
        .read("work/learned.yaml")
        .split_once("services:\n")
        .unwrap()
        .1
        .to_owned()
}

#[test]
fn the_command_passes_under_the_policy_that_it_taught_and_nothing_else_does() {
    let (world, origin) = internet();
    world.origin_on(80, Protocols::Cleartext);
    world.origin_on(8080, Protocols::Cleartext);
    world.origin_on(8443, Protocols::Http2);
    let script = r#"get() { curl -fsSg -o /dev/null "$@"; }
        get https://api.test/items?page=2 -H 'Authorization: Bearer planted'; get https://api.test/items -d x
        get https://api.test/jobs/$(cat /proc/sys/kernel/random/uuid)/log
        get 'https://api.test/*/**/${repo}' "https://api.test/a:'b,[c]&"
        get $(seq -f https://other.test:8443/books/p%g/ 20) >/dev/null
        get http://open.test/plain; get -x $POSTERN_PROXY http://open.test:8080/proxied"#;
    let run = postern(&world, "learn --id taught", script)
        .exits(0)
        .complains("MAY REACH ANY PUBLIC HOST");
    assert!(!run.stderr.contains("not covered"), "{run}");
    assert_eq!(
        learned(&world),
        r#"  # Postern removes a client's own key. To send yours here, add under `credentials`:
  #   my-key: {hosts: ["api.test:443"], secret: {env: YOUR_KEY}, inject: bearer}
  # and name it as `credential` of the service below.
  api.test:
    host: api.test
    allow:
      - GET /%2A/%2A%2A/%24%7Brepo%7D
      - "GET /a:%27b%2C%5Bc%5D%26"
      - GET,POST /items
      - GET /jobs/*/log  # widened from 1 path(s)
  open.test-80:
    host: open.test
    cleartext: true
    allow:
      - GET /plain
  open.test-8080:
    host: open.test
    port: 8080
    cleartext: true
    allow:
      - GET /proxied
  other.test-8443:
    host: other.test
    port: 8443
    allow:
      - GET /books/*/  # widened from 20 path(s)
"#
    );
    assert!(
        origin
            .take()
            .iter()
            .all(|seen| seen.header("authorization").is_empty())
    );

    postern(&world, "run --policy learned.yaml", script).exits(0);
    origin.take();
    let probes = "for to in api.test/a/b/c api.test/jobs/1/2/log other.test/; do curl -s https://$to || true; done";
    assert_eq!(
        postern(&world, "run --policy learned.yaml", probes)
            .ok()
            .matches("_not_allowed")
            .count(),
        3
    );
    assert!(origin.take().is_empty());
    finish(&mut world.postern(&["explain", "--policy", "learned.yaml", "--replay", "taught"]))
        .exits(0);
}

#[test]
fn credentials_stay_on_their_own_services_and_private_addresses_stay_shut() {
    let (world, origin) = internet();
    world.policy(
        "credentials:
    key: {hosts: [api.test, other.test], secret: {env: TEST_KEY}, inject: bearer, upstream: {caFile: origin-ca.pem}}
services:   # Mine.
    api: {host: api.test, credential: key, allow: [GET /private]}",
    );
    let script = "for to in api.test/private api.test/more other.test/private private.wild.test 93.184.216.2 missing.test
        do curl -so /dev/null -w '%{http_code} ' https://$to; done; curl -so /dev/null -X BREW https://other.test/pot";
    let run = postern(
        &world,
        "learn --policy ../policy.yaml -o ../next.yaml",
        script,
    )
    .complains("add `GET /more` to `allow` of the service `api`")
    .complains("not covered: BREW other.test:443/pot");
    assert_eq!(run.ok(), "200 403 401 403 403 502");
    let keyed = origin
        .take()
        .into_iter()
        .filter(|seen| !seen.header("authorization").is_empty());
    assert_eq!(
        Vec::from_iter(keyed.map(|seen| seen.header("host") + &seen.target)),
        ["api.test/private"]
    );
    let added = "# Mine.\n    other.test:\n        host: other.test\n        allow:\n            - GET /private\n";
    assert_eq!(
        world.read("next.yaml"),
        world.read("policy.yaml").replace("# Mine.\n", added)
    );

    // In another folder `caFile` would lead nowhere, so the policy is written out afresh.
    let script = "curl -s https://api.test/private https://open.test/";
    postern(&world, "learn --policy ../policy.yaml", script).exits(0);
    assert_eq!(
        postern(&world, "run --policy learned.yaml", script).ok(),
        "welcome\nok"
    );
    assert!(!world.read("work/learned.yaml").contains("false"));
}

#[test]
fn other_protocols_and_pinning_clients_become_tunnels() {
    let (world, _origin) = internet();
    for (port, greeting) in [(2525, "220 hello\n"), (6379, "")] {
        let listener = TcpListener::bind((PUBLIC, port)).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().take(2).map(Result::unwrap) {
                stream.write_all(greeting.as_bytes()).unwrap();
                let line = BufReader::new(&stream).lines().next().unwrap().unwrap();
                writeln!(stream, "heard {line}").unwrap();
            }
        });
    }
    world.write("work/pinned.pem", world.read("origin-ca.pem"));
    let script =
        "exec 3<>/dev/tcp/mail.test/2525; read -u3 line; echo $line; echo QUIT >&3; head -1 <&3
        exec 3<>/dev/tcp/cache.test/6379; echo PING >&3; head -1 <&3
        curl -s --cacert pinned.pem --capath /nowhere https://api.test/";
    postern(&world, "learn", script)
        .exits(60)
        .complains("api.test:443 is a tunnel")
        .complains("--force");
    let policy = learned(&world);
    let keys = Vec::from_iter(
        policy
            .lines()
            .map(|line| line.split('#').next().unwrap().trim()),
    );
    assert_eq!(
        keys.join(" "),
        "api.test: host: api.test tunnel: tls cache.test-6379: host: cache.test port: 6379 tunnel: tcp \
         mail.test-2525: host: mail.test port: 2525 tunnel: tcp"
    );
    assert_eq!(
        postern(&world, "run --policy learned.yaml", script).ok(),
        "220 hello\nheard QUIT\nheard PING\nok"
    );
}

#[test]
fn the_output_replaces_no_file_unasked_and_follows_no_link() {
    let world = world();
    let learn = |flags: &[&str], script: &str| {
        finish(
            world
                .postern(&["learn"])
                .args(flags)
                .args(["--", "sh", "-ec", script]),
        )
    };
    let precious = world.write("precious", "kept");
    learn(
        &[],
        &format!("ln -s {} learned.yaml; exit 3", precious.display()),
    )
    .exits(3);
    assert_eq!(world.read("precious"), "kept");
    finish(&mut world.postern(&["check", "learned.yaml"])).ok();

    learn(&[], "touch began")
        .exits(125)
        .complains("give --force");
    learn(&["-o", "nowhere/policy.yaml"], "touch began").exits(125);
    assert!(!world.path("work/began").exists());
    learn(&["--policy", "learned.yaml", "--force"], "true").exits(0);
    world.sh("mkdir -m 777 out");
    learn(&["-o", "out/policy.yaml"], "mv out old; ln -s .. out")
        .exits(125)
        .complains("was replaced");
    assert!(!world.path("policy.yaml").exists());
}
