//! `--with` and real clients: an ordinary user's own settings are all that Postern is given.

use base64::prelude::{BASE64_STANDARD, Engine};
use postern_testkit::{Account, Finished, KEY, finish, programs};
use serde_json::{Value, json};

use crate::{bearer, mock::Mock};

const USER: u32 = 41_001;

/// A script outside any run, with the clients on its path. In it, `run` is `postern run` with the
/// clients in sight.
fn with_clients(mock: &Mock, user: &Account, script: &str) -> Finished {
    // Their own folders may be closed to other users.
    mock.world.sh(&format!(
        "test -d /run/rust || {{ mkdir /run/clients /run/rust; mount --rbind {} /run/clients; \
         mount --rbind {} /run/rust; }}",
        programs::tools().display(),
        programs::rust_toolchain().display()
    ));
    finish(&mut user.script(&format!(
        "PATH=/run/clients/bin:/run/rust/bin:$PATH:/usr/local/bin
        run() {{ postern run --id test --read /run/clients --read /run/rust \"$@\"; }}
        {script}"
    )))
}

#[track_caller]
fn assert_nothing_refused(user: &Account) {
    let refused = json!({"decision": "refused"});
    assert_eq!(user.log_of("test").all(refused), [&Value::Null; 0]);
}

/// `settings` is a script that points the user's package manager at the mock.
fn installs(settings: &str, preset: &str, script: &str) {
    let hosts = ["index.test", "files.test"];
    let mock = Mock::start("registries", ["python", "server.py"], &hosts, &bearer());
    let user = mock.world.operator(USER);
    let _daemon = mock.world.daemon();
    let script = format!("{settings}\nrun --with {preset} sh -ec '{script}'");
    assert_eq!(with_clients(&mock, &user, &script).ok(), "ok");
    assert_nothing_refused(&user);
}

#[test]
fn npm_installs_from_the_registry_and_with_the_token_in_the_users_npmrc() {
    installs(
        "npm config set registry=https://index.test/npm/ //index.test/npm/:_authToken=$USERS_KEY",
        "npm",
        r#"echo {} > package.json; npm install greeting >&2; node -p "require(\"greeting\")""#,
    );
}

#[test]
fn each_package_manager_gives_its_default_registry_or_the_users_own() {
    let mock = Mock::start("registries", ["python", "server.py"], &["index.test"], "");
    let user = mock.world.account(USER);
    let own_settings = [
        (
            "python",
            "python3 -m pip -q config set global.index-url https://me:$USERS_KEY@own.test/a/",
        ),
        ("go", "go env -w GOPROXY=https://own.test/a,direct"),
        (
            "cargo",
            "mkdir -p ~/.cargo; printf '[source.crates-io]\\nreplace-with = \"own\"\\n\
             [source.own]\\nregistry = \"sparse+https://own.test/a/\"' > ~/.cargo/config.toml",
        ),
    ];
    for (preset, settings) in own_settings {
        let init = format!("postern init --force --with {preset}; cat postern.yaml");
        let default = with_clients(&mock, &user, &init).ok();
        assert!(default.contains(&format!("name: {preset}@")), "{default}");
        assert!(
            default.contains("host: ") && !default.contains("own.test"),
            "{default}"
        );

        let own = with_clients(&mock, &user, &format!("{settings}\n{init}")).ok();
        assert!(
            own.contains("host: own.test") && own.contains("index: /a"),
            "{own}"
        );
        assert!(!own.contains(KEY));
    }
}

#[test]
fn an_ssh_remote_works_over_https_under_the_ref_rules_with_the_token_of_gh() {
    let basic = BASE64_STANDARD.encode(format!("x-access-token:{KEY}"));
    let hosts = ["github.com", "api.github.com"];
    let mock = Mock::start(
        "github",
        ["node", "server.mjs"],
        &hosts,
        &format!("Basic {basic}"),
    );
    let user = mock.world.operator(USER);
    let _daemon = mock.world.daemon();
    let script = r#"
        git init -q; git remote add origin git@github.com:acme/site.git
        mkdir -p ~/.config/gh; echo 'version: "1"' > ~/.config/gh/config.yml
        printf 'github.com:\n  user: mona\n  oauth_token: %s\n' $USERS_KEY > ~/.config/gh/hosts.yml
        run --with github:write sh -ec '
            git fetch -q origin; git switch -qc agent/new origin/main
            git -c user.name=A -c user.email=a@example.com commit -qm change --allow-empty
            git push -qu origin agent/new && echo pushed
            git push -q origin agent/new:main || echo refused
            gh repo view --json name --jq .name'
        git remote get-url origin"#;
    let finished = with_clients(&mock, &user, script);
    let finished = finished.complains("push branches under agent/ to github.com/acme/site");
    assert_eq!(
        finished.ok(),
        "pushed\nrefused\nsite\ngit@github.com:acme/site.git"
    );
}

#[test]
fn glab_works_on_the_users_own_server() {
    let mock = Mock::start(
        "gitlab",
        ["python", "server.py"],
        &["gitlab.test"],
        &bearer(),
    );
    let user = mock.world.operator(USER);
    let _daemon = mock.world.daemon();
    let script = "
        git init -q; git remote add origin ssh://git@gitlab.test:2222/acme/site.git
        export GITLAB_HOST=gitlab.test GITLAB_TOKEN=$USERS_KEY
        run --with gitlab glab issue list";
    let issues = with_clients(&mock, &user, script).ok();
    assert!(issues.contains("Broken link"), "{issues}");
    assert_nothing_refused(&user);
}
