//! `postern learn` on an agent: keys, providers and package registries.

use postern_testkit::{Running, World, eventually, finish};

use crate::world;

fn public_world() -> World {
    let world = world();
    world.make_origins_public();
    world.origin();
    world
}

fn learn(world: &World, flags: &[&str], urls: &str) -> String {
    let script = format!("for url in {urls}; do curl -gs -o /dev/null https://$url; done; true");
    let mut command = world.postern(&["learn", "--force"]);
    finish(command.args(flags).args(["--", "sh", "-fc", &script])).exits(0);
    world.read("work/learned.yaml")
}

#[test]
fn a_removed_key_is_told_at_once_with_a_credential_that_works() {
    let world = public_world();
    let mut shell = Running::start(&mut world.postern(&["learn", "--", "bash"]));
    shell.ask("curl -s -H 'x-api-key: mine' -d '{}' https://api.anthropic.com/v1/messages");
    eventually("the notice is printed while the command runs", || {
        let notices = shell.stderr();
        let is_told = ["`x-api-key`", "ANTHROPIC_API_KEY", "anthropic@2"];
        is_told
            .iter()
            .all(|words| notices.contains(words))
            .then_some(())
    });
    shell.ask(
        "curl -s -H 'authorization: Bearer mine' -d '{}' https://other.test/v1/responses
        curl -s https://api.github.com/repos/acme/site/issues/1
        curl -s https://gitlab.com/acme/deep/site.git/info/refs",
    );
    shell.finish().exits(0).complains("suggests a credential");

    let learned = world.read("work/learned.yaml");
    for words in [
        "openai@2",
        "repo: acme/site",
        "parts: [git], repo: acme/deep/site",
    ] {
        assert!(learned.contains(words), "{learned}");
    }
    // The command chose the hosts, so no key is aimed, or named for a stranger's host.
    assert!(!learned.contains("\ncredentials") && !learned.contains("env: OPENAI_API_KEY"));

    let suggested = learned
        .lines()
        .filter_map(|line| line.strip_prefix("  #   "));
    let (credentials, services): (Vec<&str>, Vec<&str>) =
        suggested.partition(|line| line.contains("secret:"));
    assert_eq!(services.len(), 4);
    world.policy(&format!(
        "credentials:\n  {}\nservices:\n  {}",
        credentials.join("\n  "),
        services.join("\n  ")
    ));
    finish(&mut world.postern(&["check", "../policy.yaml"])).ok();
}

#[test]
#[rustfmt::skip]
fn a_registry_gets_its_preset_in_place_of_a_rule_for_each_package() {
    let world = public_world();
    for (urls, preset, other_package) in [
        ("open.test/r/simple/a/ other.test/packages/ab/cd/a-1.whl", "python@2", "other.test/packages/e/b-2.whl"),
        ("open.test/r/left-pad open.test/r/@types/node/-/node-1.0.0.tgz", "npm@2", "open.test/r/b/-/b-2.0.0.tgz"),
        ("open.test/config.json open.test/se/rd/serde other.test/crates/serde/1.0.0/download", "cargo@2", "open.test/to/ki/tokio"),
        ("open.test/go/example.com/a/@v/list", "go@1", "open.test/go/example.com/b/@v/v1.0.0.zip"),
        ("open.test/mirror/dists/stable/InRelease", "apt@1", "open.test/mirror/pool/main/b/b_1.deb"),
    ] {
        let learned = learn(&world, &[], urls);
        assert!(learned.contains(preset) && !learned.contains("allow:"), "{learned}");
        let explain = ["explain", "--policy", "learned.yaml", "GET", &format!("https://{other_package}")];
        finish(&mut world.postern(&explain)).exits(0);
    }

    let beside = learn(&world, &[], "open.test/simple/a/ open.test/account other.test/a.tar.gz");
    assert!(beside.contains("- GET /account") && !beside.contains("downloadHosts"), "{beside}");
    assert!(!learn(&world, &["--exact"], "open.test/simple/a/").contains("preset"));
    assert!(!learn(&world, &[], "open.test/*/simple/a/").contains("preset"));
}

#[test]
fn an_agent_that_has_a_profile_is_pointed_to_it() {
    let world = world();
    world.sh("ln -s /bin/true claude");
    let run = finish(&mut world.postern(&["learn", "--", "./claude"]));
    run.exits(0).complains("use `postern run claude`");
}
