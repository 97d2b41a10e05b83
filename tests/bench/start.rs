//! How long `postern run` takes to start a command, and to return after it.

use std::{process::Command, time::Instant};

use postern_testkit::Running;

use crate::{percentile, world};

const ROUNDS: usize = 50;
/// A repository of 2,000 files, 200 branches, and 20,000 ignored files in 2,000 folders.
const MAKE_PROJECT: &str = "
    git init -q; git remote add origin git@github.com:acme/site.git
    mkdir -p src/{1..100} node_modules/{1..2000}
    printf '%s\\n' src/{1..100}/{1..20}.js node_modules/{1..2000}/{1..10}.js | xargs touch
    echo node_modules > .gitignore; git add .
    git -c user.name=A -c user.email=a@example.com commit -qm first
    for number in {1..200}; do git branch topic-$number; done
    echo registry=https://packages.test/ > ~/.npmrc
    mkdir -p ~/.local/bin; printf '#!/bin/sh\\necho started' > ~/.local/bin/claude
    chmod +x ~/.local/bin/claude";

pub fn run() {
    let world = world();
    let policy = world.usual_policy("");
    let user = world.operator(41_001);
    let _daemon = world.daemon();
    user.sh(MAKE_PROJECT).ok();

    let mut plain = user.command("postern");
    plain.args(["run", "--policy"]).arg(&policy);
    plain
        .args(["echo", "started"])
        .env("TEST_KEY", postern_testkit::KEY);

    // The agent is a script that prints one line, so that its own start is not measured.
    let mut agent = user.command("postern");
    agent.args(["run", "--with", "github:write", "--with", "npm", "claude"]);
    let path = format!("{}/.local/bin:/run/bin:/usr/bin:/bin", user.home.display());
    agent.env("PATH", path);
    agent.env(
        "ANTHROPIC_API_KEY",
        "sk-ant-api03-made-up-for-the-benchmark",
    );
    agent.env("GITHUB_TOKEN", "ghp_made0up0for0the0benchmark");

    let mut with_sudo = world.postern(&["run", "--user", "41001", "--policy"]);
    with_sudo.arg(&policy).args(["echo", "started"]);
    with_sudo.current_dir(&user.project);

    println!(
        "| `postern run` | To the command's first output (ms) | 99th percentile | To the end (ms) |"
    );
    println!("|---|--:|--:|--:|");
    for (title, command) in [
        ("With a policy file", plain),
        ("With a profile, `github:write` and `npm`", agent),
        ("With a policy file and sudo, and no daemon", with_sudo),
    ] {
        measure(title, command);
    }
}

fn measure(title: &str, mut command: Command) {
    let mut starts = Vec::new();
    let mut totals = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let milliseconds = || began.elapsed().as_secs_f64() * 1e3;
        let mut run = Running::start(&mut command);
        assert_eq!(run.line(), "started");
        starts.push(milliseconds());
        run.finish().ok();
        totals.push(milliseconds());
    }
    println!(
        "| {title} | {:.0} | {:.0} | {:.0} |",
        percentile(&starts, 0.5),
        percentile(&starts, 0.99),
        percentile(&totals, 0.5)
    );
}
