//! Stopping, continuing and ending a run's command.

use nix::sys::signal::Signal;
use postern_testkit::{Running, finish};

use crate::world;

#[test]
fn ctrl_z_fg_and_bg_work_as_for_any_command_with_sudo_and_without() {
    let world = world();
    let policy = world.policy("");
    let user = world.operator(41_001);
    let _daemon = world.daemon();
    let mut as_root = world.command("python3");
    as_root.env("POSTERN_CONFIG", world.path("config.yaml"));
    for mut driver in [as_root, user.command("python3")] {
        let run = format!("/run/bin/postern run --policy {}", policy.display());
        driver.args(["-c", include_str!("job_control.py")]);
        assert_eq!(finish(driver.env("RUN", run)).ok(), "done");
    }
}

#[test]
fn with_no_terminal_a_stopped_command_still_takes_signals() {
    let world = world();
    world.policy("");
    let script = "(until grep -q stopped /proc/$$/status; do sleep .01; done; echo stopped) & \
                  kill -STOP $$; echo resumed";
    for (signal, status, output) in [
        (Signal::SIGCONT, 0, "resumed\n"),
        (Signal::SIGTERM, 143, ""),
    ] {
        let mut run = Running::start(world.run_with(&[]).args(["sh", "-c", script]));
        assert_eq!(run.line(), "stopped");
        run.signal(signal);
        assert_eq!(run.finish().exits(status).stdout, output);
    }
}

#[test]
fn a_timeout_ends_the_command_however_it_resists() {
    let world = world();
    world.policy("");
    let run = |timeout, script| {
        finish(
            world
                .run_with(&["--timeout", timeout])
                .args(["sh", "-c", script]),
        )
    };
    let polite = run("2s", "trap 'echo saved; exit' TERM; sleep 1000 & wait");
    assert_eq!(polite.exits(124).complains("time was up").stdout, "saved\n");
    run("1s", "trap '' TERM; while true; do kill -STOP $$; done").exits(124);
    run("1h", "exit 3").exits(3);
    run("soon", "true").exits(2);
}
