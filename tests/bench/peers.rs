//! The origin, and the other proxies. Each does only TLS in, one header and verified TLS out, on
//! one thread.

use std::path::Path;

use postern_testkit::{KEY, Running, World, eventually};

pub struct Peer {
    pub name: &'static str,
    pub process: Running,
    pub port: u16,
    pub speaks_http2: bool,
    /// It gets this many times fewer requests, so that a round takes about as long, and fewer
    /// rounds.
    pub slowness: u64,
}

impl Peer {
    /// Returns once `process` listens on `port`.
    fn new(world: &World, name: &'static str, process: Running, port: u16) -> Self {
        await_listener(world, port);
        Self {
            name,
            process,
            port,
            speaks_http2: true,
            slowness: 1,
        }
    }
}

/// Serves `site`, to requests that have the key.
pub fn origin(world: &World) -> Running {
    origin_on(world, 443)
}

/// It speaks HTTP/1.1 on `port`, and HTTP/2 on port 8000.
pub fn origin_on(world: &World, port: u16) -> Running {
    write_certificate(world);
    let root = world.path("site");
    let server = format!(
        "access_log off; server {{ listen 127.0.0.1:{port} ssl; listen 127.0.0.1:8000 ssl http2; root {};
            if ($http_authorization != 'Bearer {KEY}') {{ return 401; }} }}",
        root.display()
    );
    let origin = nginx_with(world, "origin", &server);
    await_listener(world, 8000);
    origin
}

/// nginx and HAProxy, with the better of which Postern is compared.
pub fn start_fastest(world: &World) -> [Peer; 2] {
    write_certificate(world);
    let folder = world.path("").display().to_string();
    [
        Peer::new(world, "nginx", nginx(world, &folder), 8001),
        Peer::new(world, "HAProxy", haproxy(world, &folder), 8002),
    ]
}

pub fn start_slower(world: &World) -> [Peer; 2] {
    write_certificate(world);
    let folder = world.path("").display().to_string();
    [
        Peer {
            speaks_http2: false,
            slowness: 5,
            ..Peer::new(world, "Squid", squid(world, &folder), 8003)
        },
        Peer {
            slowness: 100,
            ..Peer::new(world, "mitmproxy", mitmproxy(world, &folder), 8004)
        },
    ]
}

fn write_certificate(world: &World) {
    world.certificate("site", &["api.test", "127.0.0.1"]);
    world.write(
        "site.both",
        world.read("site.pem") + &world.read("site.key"),
    );
}

fn await_listener(world: &World, port: u16) {
    eventually("the server listens", || {
        let sockets = world.sh(&format!("ss -Hltn sport = :{port}"));
        (!sockets.is_empty()).then_some(())
    });
}

fn nginx_with(world: &World, name: &str, http: &str) -> Running {
    let folder = world.path("").display().to_string();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {folder}{name}-{kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {folder}{name}.pid; error_log stderr; events {{ worker_connections 4096; }}
         http {{ {temporary} keepalive_requests 100000000; ssl_protocols TLSv1.3;
                 ssl_certificate {folder}site.pem; ssl_certificate_key {folder}site.key; {http} }}"
    );
    let file = world.write(&format!("{name}.conf"), config);
    Running::start(
        world
            .command("nginx")
            .args(["-e", "stderr", "-c"])
            .arg(file),
    )
}

fn nginx(world: &World, folder: &str) -> Running {
    let server = format!(
        "access_log {folder}access.log combined buffer=64k;
         upstream origin {{ server 127.0.0.1:443; keepalive 64; keepalive_requests 100000000; }}
         server {{ listen 127.0.0.1:8001 ssl http2; ssl_session_tickets off; location / {{
            proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection '';
            proxy_set_header Authorization 'Bearer {KEY}'; proxy_max_temp_file_size 0; proxy_buffers 8 64k;
            client_body_buffer_size 256k;
            proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name api.test;
            proxy_ssl_trusted_certificate {folder}origin-ca.pem; }} }}"
    );
    nginx_with(world, "proxy", &server)
}

fn haproxy(world: &World, folder: &str) -> Running {
    let config = format!(
        "global
            nbthread 1
            maxconn 2000
         defaults
            mode http
            timeout connect 10s
            timeout client 60s
            timeout server 60s
         listen proxy
            bind 127.0.0.1:8002 ssl crt {folder}site.both alpn h2,http/1.1 no-tls-tickets
            http-reuse always
            http-request set-header Authorization 'Bearer {KEY}'
            server origin 127.0.0.1:443 ssl verify required verifyhost api.test ca-file {folder}origin-ca.pem\n"
    );
    Running::start(
        world
            .command("haproxy")
            .args(["-db", "-f"])
            .arg(world.write("haproxy.conf", config)),
    )
}

fn squid(world: &World, folder: &str) -> Running {
    // It keeps shared memory under fixed names, which would outlive it.
    world.sh("mount -t tmpfs none /dev/shm");
    let config = format!(
        "https_port 127.0.0.1:8003 accel tls-cert={folder}site.both
         cache_peer 127.0.0.1 parent 443 0 no-query no-digest originserver tls tls-cafile={folder}origin-ca.pem ssldomain=api.test
         request_header_add Authorization \"Bearer {KEY}\" all
         http_access allow all
         cache deny all
         access_log none
         cache_log /dev/null
         pid_filename none
         pinger_enable off
         visible_hostname squid.test
         dns_nameservers 127.0.0.1\n"
    );
    Running::start(
        world
            .command("squid")
            .args(["-N", "-f"])
            .arg(world.write("squid.conf", config)),
    )
}

fn mitmproxy(world: &World, folder: &str) -> Running {
    let program =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/mitmproxy/bin/mitmdump");
    let settings = [
        format!("confdir={folder}mitmproxy"),
        format!("certs={folder}site.both"),
        format!("ssl_verify_upstream_trusted_ca={folder}origin-ca.pem"),
        format!("modify_headers=|~q|Authorization|Bearer {KEY}"),
        "connection_strategy=lazy".into(),
        "stream_large_bodies=1m".into(),
    ];
    let mut command = world.command(program);
    command.args(["-q", "--mode", "reverse:https://127.0.0.1@127.0.0.1:8004"]);
    Running::start(command.args(settings.iter().flat_map(|setting| ["--set", setting])))
}
