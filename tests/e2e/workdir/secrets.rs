//! Secrets in the working directory, which a profile hides and a policy alone warns of.

use std::path::Path;

use postern_testkit::{KEY, finish};

use super::project::Project;

const WITH_PROFILE: [&str; 2] = ["--profile", "../profile.yaml"];

fn project(setup: &str) -> Project {
    let project = Project::new(setup);
    let profile = "version: 1\nprogram: bash\n";
    project.world.write("profile.yaml", profile);
    // A profile needs a home. Only this test's mount namespace sees the changed file.
    project
        .world
        .sh(r#"cd ..; grep -v ^nobody: /etc/passwd >passwd
        echo "nobody:x:65534:65534::$PWD/home:/bin/sh" >>passwd; mount --bind passwd /etc/passwd"#);
    project
}

#[test]
fn a_profile_shows_inert_values() {
    let with_key = format!("export NAME={KEY}\nuse nix");
    let files = [
        (
            ".env",
            "PORT=3000\nTOKEN=abc\nOTHER=Zx81kQ\n# OLD_KEY=Zx81kQ\nDB=postgres://u:pw@db:5432/app",
            "PORT=3000\nTOKEN=hidden-by-postern\nOTHER=hidden-by-postern\n\
             # OLD_KEY=hidden-by-postern\nDB=postgres://db:5432/app",
        ),
        (
            "app/.env.local",
            "PEM=\"-----BEGIN\nZx81kQ==\n-----END\"\nMODE=test",
            "PEM=hidden-by-postern\nMODE=test",
        ),
        (
            ".env.test",
            "# old: STRIPE=sk_live_Zx81kQ\n# was Zx81kQZx81kQZx81kQ\n# Notes: none\nDEBUG=true # hi\n\
             API=http://localhost:3000/api/v1\nHOOK=https://chat.test/hooks/Zx81kQ",
            "# old: STRIPE=hidden-by-postern\n# Notes: none\nDEBUG=true # hi\n\
             API=http://localhost:3000/api/v1\nHOOK=https://chat.test/hooks/hidden-by-postern",
        ),
        (
            "app/.envrc",
            "export STRIPE=sk_live_Zx81kQZx81kQZx81kQ\nexport MODE=Fast",
            "export STRIPE=hidden-by-postern\nexport MODE=Fast",
        ),
        (".env.example", "TOKEN=Zx81kQ", "TOKEN=Zx81kQ"),
        (
            ".npmrc",
            "registry=https://r.test/\n//r.test/:_authToken=Zx81kQ\n//s.test/:_authToken=${T}",
            "registry=https://r.test/\n//r.test/:_authToken=hidden-by-postern\n\
             //s.test/:_authToken=${T}",
        ),
        (
            ".yarnrc.yml",
            "npmScopes:\n  a:\n    npmAuthToken: Zx81kQ",
            "npmScopes:\n  a:\n    npmAuthToken: hidden-by-postern",
        ),
        (
            ".pypirc",
            "[pypi]\npassword = Zx81kQ",
            "[pypi]\npassword = hidden-by-postern",
        ),
        (
            ".envrc",
            &with_key,
            "export NAME=hidden-by-postern\nuse nix",
        ),
        (".netrc", "machine a password Zx81kQ", ""),
        (".git-credentials", "https://u:Zx81kQ@git.test", ""),
        ("tls.key", "-----BEGIN PRIVATE KEY-----", ""),
        (
            "ca.pem",
            "-----BEGIN CERTIFICATE-----",
            "-----BEGIN CERTIFICATE-----",
        ),
    ];
    let project = project("mkdir app");
    for (name, real, _) in files {
        project.world.write(&format!("work/{name}"), real);
    }
    let mut shell = project.shell(&WITH_PROFILE);
    for (name, _, inert) in files {
        assert_eq!(shell.ask(&format!("cat {name}")), inert, "{name}");
    }
    let finished = shell.finish().exits(0);
    finished.complains("hid the secrets in `.env`, `.env.test`, `.envrc`,");
    for (name, real, _) in files {
        assert_eq!(project.world.read(&format!("work/{name}")), real);
    }
}

#[test]
fn a_policy_alone_only_warns() {
    let finished = project("echo TOKEN=abc >.env").run(&[], "cat .env");
    let finished = finished.complains("can read what look like secrets in `.env`");
    assert_eq!(finished.ok(), "TOKEN=abc");
}

#[test]
fn a_commit_cannot_carry_an_inert_value() {
    let project = project(
        "echo a=b >.npmrc; echo TOKEN=public >.env.test; git add -A; git commit -qm settings
        echo _authToken=mine >>.npmrc; echo TOKEN=mine >.env; cp .git/info/exclude ~",
    );
    let script = "git status -s; cat .env.test; touch new; git add -A; git commit -qam all
        git add -f .env && exit 1
        echo >first; git stash -q; git ls-tree --name-only HEAD; git show HEAD:.npmrc";
    assert_eq!(
        project.run(&WITH_PROFILE, script).ok(),
        "TOKEN=public\n.env.test\n.npmrc\nfirst\nnew\na=b"
    );
    let question = "cmp .git/info/exclude ~/exclude; test ! -e .git/info/attributes
        git config --local --get-regexp filter || git status -s";
    assert_eq!(project.outside(question), " M .npmrc\n?? .env");

    let unguarded = [&WITH_PROFILE[..], &["--no-git-guard"]].concat();
    let finished = project.run(&unguarded, "cat .env || git add .env");
    assert_eq!(finished.exits(128).stdout, "");
}

#[test]
fn credentials_in_git_s_settings_stay_outside() {
    let project = project(&format!(
        "git remote add origin https://me:Zx81kQ@git.test/app; git config tool.setting {KEY}
        git config http.https://git.test/.extraheader 'Authorization: Zx81kQ'"
    ));
    let script = format!(
        "git config user.name me; grep -r -e Zx81kQ -e {KEY} . || git config remote.origin.url"
    );
    let finished = project.run(&WITH_PROFILE, &script);
    let finished = finished.complains("hid the secrets in `.git/config`");
    assert_eq!(finished.ok(), "https://git.test/app");
    let question = format!("git config user.name; grep -c -e Zx81kQ -e {KEY} .git/config");
    assert_eq!(project.outside(&question), "me\n3");
}

#[test]
fn a_profile_refuses_the_home_folder_and_a_policy_warns() {
    let project = project("");
    let home = project.world.path("home");
    let profile = project.world.path("profile.yaml");
    let run_in = |folder: &Path, flags: &[&str]| {
        let mut command = project.world.run_with(flags);
        finish(command.arg("true").current_dir(folder))
    };
    for folder in [&home, &project.world.path(""), &"/".into()] {
        let finished = run_in(folder, &["--profile", profile.to_str().unwrap()]);
        finished.exits(125).complains("an agent cannot work in");
    }
    run_in(&home, &[])
        .exits(0)
        .complains("it can read your keys");
}

#[test]
fn a_tree_that_is_too_large_to_search_gets_a_warning() {
    let project = project("seq 2100 | xargs mkdir");
    let finished = project.run(&WITH_PROFILE, "true");
    finished.exits(0).complains("too large to search whole");
}
