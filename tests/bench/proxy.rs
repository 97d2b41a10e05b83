//! The proxy's CPU with every guard on, beside nginx and HAProxy doing only TLS in, one header and
//! verified TLS out. Each has one worker, the same origin and the same load.

use postern_testkit::{KEY, Running, World, eventually};

use crate::{cpu_seconds, percentile, world};

const ROUNDS: usize = 3;

struct Work {
    title: &'static str,
    flags: &'static str,
    path: &'static str,
    requests: u64,
    body_bytes: u64,
    /// From seconds a request to the unit in the title.
    scale: f64,
}

const WORK: [Work; 4] = [
    Work {
        title: "1 KiB, HTTP/1.1, 32 connections (µs a request)",
        flags: "--h1 -c 32",
        path: "small",
        requests: 60_000,
        body_bytes: 1024,
        scale: 1e6,
    },
    Work {
        title: "1 KiB, HTTP/2, 32 connections (µs a request)",
        flags: "-c 32",
        path: "small",
        requests: 60_000,
        body_bytes: 1024,
        scale: 1e6,
    },
    Work {
        title: "16 MiB of JSON (s a GiB)",
        flags: "--h1 -c 4",
        path: "large",
        requests: 64,
        body_bytes: 16 << 20,
        scale: 64.0,
    },
    Work {
        title: "A new TLS connection (µs a request)",
        flags: "--h1 -c 8 -H 'Connection: close'",
        path: "small",
        requests: 3000,
        body_bytes: 1024,
        scale: 1e6,
    },
];

fn nginx(world: &World, name: &str, http: &str) -> Running {
    let folder = world.path("").display().to_string();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {folder}{name}-{kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {folder}{name}.pid; error_log stderr; events {{ worker_connections 4096; }}
         http {{ {temporary} keepalive_requests 100000000; ssl_protocols TLSv1.3;
                 ssl_certificate {folder}site.pem; ssl_certificate_key {folder}site.key; {http} }}"
    );
    Running::start(
        world.command("nginx").args(["-e", "stderr", "-c"]).arg(world.write(&format!("{name}.conf"), config)),
    )
}

fn start_peers(world: &World) -> [Running; 2] {
    let folder = world.path("").display().to_string();
    let nginx = nginx(
        world,
        "proxy",
        &format!(
            "access_log {folder}access.log combined buffer=64k;
             upstream origin {{ server 127.0.0.1:443; keepalive 64; keepalive_requests 100000000; }}
             server {{ listen 127.0.0.1:8001 ssl http2; ssl_session_tickets off; location / {{
                proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection '';
                proxy_set_header Authorization 'Bearer {KEY}'; proxy_max_temp_file_size 0; proxy_buffers 8 64k;
                proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name api.test;
                proxy_ssl_trusted_certificate {folder}origin-ca.pem; }} }}"
        ),
    );
    world.write("site.both", world.read("site.pem") + &world.read("site.key"));
    let haproxy = format!(
        "global\n nbthread 1\n maxconn 2000\ndefaults\n mode http\n timeout connect 10s\n timeout client 60s\n timeout server 60s
listen proxy\n bind 127.0.0.1:8002 ssl crt {folder}site.both alpn h2,http/1.1 no-tls-tickets\n http-reuse always
 http-request set-header Authorization 'Bearer {KEY}'
 server origin 127.0.0.1:443 ssl verify required verifyhost api.test ca-file {folder}origin-ca.pem\n"
    );
    [
        nginx,
        Running::start(
            world.command("haproxy").args(["-db", "-f"]).arg(world.write("haproxy.conf", haproxy)),
        ),
    ]
}

pub fn run() {
    let world = world();
    world.certificate("site", &["api.test"]);
    let record = |id: u64| {
        format!(
            r#"{{"id":{id},"url":"https://api.test/items/{id}","title":"Item \"{id}\"","body":"Some words on it.\nMore."}},"#
        )
    };
    let json: Vec<u8> = (0..).flat_map(|id| record(id).into_bytes()).take(16 << 20).collect();
    world.write("site/small", &json[..1024]);
    world.write("site/large", json);
    let site = format!(
        "access_log off; server {{ listen 127.0.0.1:443 ssl; root {}; if ($http_authorization != 'Bearer {KEY}') {{ return 401; }} }}",
        world.path("site").display()
    );
    let (_origin, [nginx, haproxy]) = (nginx(&world, "origin", &site), start_peers(&world));
    eventually("the servers listen", || (world.sh("ss -Hltn | wc -l") == "3").then_some(()));
    world.usual_policy("");
    let mut postern = Running::start(world.run_with(&[]).env("TOKIO_WORKER_THREADS", "1").arg("bash"));
    postern.ask(":");

    println!("| Work | Postern | nginx | HAProxy | Postern to the better |\n|---|--:|--:|--:|--:|");
    for Work { title, flags, path, requests, body_bytes, scale } in WORK {
        let mut costs = [const { Vec::new() }; 3];
        for (index, peer) in (0..ROUNDS)
            .flat_map(|_| [None, Some((&nginx, 8001)), Some((&haproxy, 8002))].into_iter().enumerate())
        {
            let load = format!("h2load {flags} -n {requests} https://api.test/{path}");
            let process_time = |postern: &Running| cpu_seconds(peer.map_or(postern, |(process, _)| process));
            let before = process_time(&postern);
            let report = match peer {
                Some((_, port)) => world.sh(&format!("{load} --connect-to 127.0.0.1:{port}")),
                None => postern.ask(&load),
            };
            costs[index].push((process_time(&postern) - before) / requests as f64 * scale);
            let whole = report.contains(&format!("{requests} 2xx"))
                && report.contains(&format!("({}) data", requests * body_bytes));
            assert!(whole, "not every response came whole: {report}");
        }
        let [own, nginx, haproxy] = costs.map(|samples| percentile(&samples, 0.5));
        let digits = if own < 10.0 { 2 } else { 0 };
        println!(
            "| {title} | {own:.digits$} | {nginx:.digits$} | {haproxy:.digits$} | {:.2}× |",
            own / nginx.min(haproxy)
        );
    }
    let [own, nginx, haproxy] = [&postern, &nginx, &haproxy].map(|process| process.kibibytes("VmHWM") / 1024);
    println!("| Peak resident memory (MiB) | {own} | {nginx} | {haproxy} | |");
}
