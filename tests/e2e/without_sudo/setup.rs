//! `postern setup`, on a machine without systemd.

use std::{fs, os::unix::net::UnixStream, process::Command};

use nix::{
    sys::{
        signal::{Signal, kill},
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::Pid,
};
use postern_testkit::{Account, World, eventually, finish};

use super::{ALICE, BOB, RUN, shell, use_own_key};
use crate::world;

/// Stops the daemon that `postern setup` has started in a world.
struct StopDaemon<'a>(&'a World);

impl Drop for StopDaemon<'_> {
    fn drop(&mut self) {
        if let Some(pid) = daemon_pid(self.0) {
            kill(pid, Signal::SIGTERM).unwrap();
            eventually("the daemon stops", || {
                daemon_pid(self.0).is_none().then_some(())
            });
        }
    }
}

fn daemon_pid(world: &World) -> Option<Pid> {
    let connection = UnixStream::connect(world.path("control.sock")).ok()?;
    let peer = getsockopt(&connection, PeerCredentials).ok()?;
    Some(Pid::from_raw(peer.pid()))
}

/// Puts the program in the user's home, and gives the world a `/usr/local/bin` of its own.
fn download_program(world: &World, user: &Account) {
    world.sh(&format!(
        "mount -t tmpfs -o mode=755 tmpfs /usr/local/bin; cp /run/bin/postern {}",
        user.home.display()
    ));
}

/// `sudo postern setup` by the user `uid`, with a program that is in their home.
fn setup_as(world: &World, uid: u32) -> Command {
    let mut command = world.command("sh");
    command
        .args(["-c", "umask 077; exec \"$0\" setup"])
        .arg(world.path(&format!("home-{ALICE}/postern")))
        .env("POSTERN_CONFIG", world.path("config.yaml"))
        .env("SUDO_UID", uid.to_string())
        .env("TEST_KEY", "in the environment of whoever ran setup");
    command
}

#[test]
fn setup_starts_a_daemon_that_no_user_can_replace_and_adds_each_user_once() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.account(ALICE);
    let bob = world.account(BOB);
    download_program(&world, &alice);
    let _stop = StopDaemon(&world);
    let fetch = format!("{RUN} curl -s https://api.test/private");

    let said = finish(&mut setup_as(&world, ALICE)).ok();
    assert!(said.contains("41001 is now an operator"), "{said}");
    assert_eq!(alice.sh(&fetch).ok(), "welcome");
    bob.sh(&fetch).exits(125);
    let pid = daemon_pid(&world).unwrap();
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap();
    assert_eq!(program.to_str(), Some("/usr/local/bin/postern"));
    assert_eq!(fs::read(format!("/proc/{pid}/environ")).unwrap(), b"");

    finish(&mut setup_as(&world, BOB)).ok();
    assert_eq!(bob.sh(&fetch).ok(), "welcome");
    let said = finish(&mut setup_as(&world, BOB)).ok();
    assert!(!said.contains("is now an operator"), "{said}");
    assert_eq!(daemon_pid(&world), Some(pid));
    // Root is still the admin.
    finish(&mut world.postern(&["secret", "list"])).ok();

    alice.sh("postern setup").exits(1).complains("root");
    finish(&mut setup_as(&world, 0))
        .exits(1)
        .complains("--user");
}

#[test]
fn the_daemons_program_is_not_put_where_users_can_write() {
    let world = world();
    let alice = world.account(ALICE);
    world.sh(&format!(
        "mount -t tmpfs -o mode=777 tmpfs /usr/local/bin; mount -t tmpfs -o mode=755 tmpfs /usr/libexec
        cp /run/bin/postern {}",
        alice.home.display()
    ));
    let _stop = StopDaemon(&world);
    finish(&mut setup_as(&world, ALICE)).ok();
    let pid = daemon_pid(&world).unwrap();
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap();
    assert_eq!(program.to_str(), Some("/usr/libexec/postern/postern"));
}

#[test]
fn setup_says_that_the_configuration_is_in_force_only_once_it_is() {
    let world = world();
    world.origin();
    use_own_key(&world);
    let alice = world.account(ALICE);
    download_program(&world, &alice);
    let _stop = StopDaemon(&world);
    let said = finish(&mut setup_as(&world, ALICE)).ok();
    let first = daemon_pid(&world).unwrap();
    assert!(said.contains("now in /usr/local/bin/postern"), "{said}");
    assert!(said.contains(&format!("as process {first}")), "{said}");
    let mut run = shell(&alice, "live");
    let fetch = "curl -s https://api.test/private";
    assert_eq!(run.ask(fetch), "welcome");

    // `metrics` changes only with a restart.
    world.configure("denyHosts: [api.test]\nmetrics: 127.0.0.1:9999");
    let said = finish(&mut setup_as(&world, ALICE)).ok();
    assert!(said.contains("needs a restart"), "{said}");
    assert_ne!(daemon_pid(&world), Some(first));
    assert_ne!(run.ask(fetch), "welcome");

    world.sh("chmod 600 ../config.yaml");
    finish(&mut setup_as(&world, ALICE))
        .exits(1)
        .complains("until they may read");
}

#[test]
fn setup_reports_a_reload_that_the_daemon_refused() {
    let world = world();
    let alice = world.account(ALICE);
    download_program(&world, &alice);
    let _stop = StopDaemon(&world);
    finish(&mut setup_as(&world, ALICE)).ok();

    // The daemon goes on reading the file that it was started with.
    let other = world.write("other.yaml", world.read("config.yaml"));
    world.configure("limits: {ttl: soon}");
    finish(setup_as(&world, ALICE).env("POSTERN_CONFIG", other))
        .exits(1)
        .complains("the daemon keeps its old configuration")
        .complains("ttl");
}
