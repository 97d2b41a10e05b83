//! Each mistake, beside the nearest policy that has none.

use super::*;

#[test]
fn a_host_is_told_what_is_wrong_with_it() {
    assert_mistakes(
        "services: {s: {host: 'ROW'}}",
        &[
            ("a.test/v1", "a URL"),
            ("me@a.test", "a URL"),
            ("*.*.a.test", "misplaced `*`"),
            ("*.a..test", "not a plain DNS name"),
            ("é.test", "not ASCII"),
            ("a.test:1", "has a port"),
            ("a test", "not a plain DNS name"),
            ("10.0.0.1", "would be refused"),
        ],
    );
}

#[test]
fn a_credential_reaches_only_what_its_hosts_cover() {
    let policy = "credentials: {k: {hosts: ['*.a.test', b.test], secret: {env: K}, inject: bearer}}
services: {s: {credential: k, host: 'ROW'}}";
    assert_mistakes(
        policy,
        &[
            ("x.y.a.test", ""),
            ("*.a.test", ""),
            ("*.x.a.test", ""),
            ("a.test", "may not go"),
            ("xa.test", "may not go"),
            ("x.c.test", "may not go"),
            ("*.b.test", "may not go"),
        ],
    );
    assert_eq!(
        mistakes(&policy.replace("b.test]", "b/c]").replace("ROW", "b.test"))
            .lines()
            .count(),
        1
    );
}

#[test]
fn a_rule_is_told_what_is_wrong_with_it() {
    let long = |bytes: usize| format!("allow: [GET /{}]", "a".repeat(bytes - 5));
    assert_mistakes(
        "parameters: {p: {}, o: {optional: true}}\nservices: {s: {host: a.test, ROW}}",
        &[
            (&long(4096), ""),
            (&long(4097), "longer than"),
            (&long(4098), "longer than"),
            ("allow: ['GET https://a.test/']", "holds a URL"),
            ("allow: ['GET //a']", ""),
            ("allow: ['GET/a']", "not a method and a path"),
            ("allow: ['TRACE /a']", "never forwarded"),
            ("allow: [', /a']", "has no method"),
            ("allow: ['GET /{id}']", "holds a brace"),
            ("allow: ['GET /a**']", "inside a segment"),
            ("allow: ['GET /${secret}']", "never sees"),
            ("allow: ['GET /${o}', 'GET /a?b=${p}']", ""),
            ("deny: ['GET /${o}']", "would deny nothing"),
            ("allow: ['GET /a?b=c&${p}=d']", "outside the path"),
            ("allow: ['${p} /a']", "outside the path"),
            ("git: {'a//b': {fetch: true}}", "not a repository"),
            ("git: {'a:b': {fetch: true}}", "not a repository"),
        ],
    );
}

#[test]
fn parameters_have_limits() {
    let declared = |count| {
        (0..count)
            .map(|n| format!("p{n}: {{}},"))
            .collect::<String>()
    };
    assert_mistakes(
        "parameters: {ROW}",
        &[
            (&declared(64), ""),
            (&declared(65), "more than 64"),
            (&declared(66), "more than 64"),
            ("a.b: {}", "not a parameter's name"),
        ],
    );
    for (bytes, fits) in [(1024, true), (1025, false), (1026, false)] {
        assert_eq!(
            bind("parameters: {p: {}}", &[("p", &"a".repeat(bytes))]).is_ok(),
            fits
        );
    }
    assert!(
        bind("", &[(WRITING_TOOLS, "off")]).is_ok() && bind("", &[(WRITING_TOOLS, "no")]).is_err()
    );
    let minted = "parameters: {ROW: {}}
credentials: {k: {hosts: [a.test], secret: {env: K}, inject: bearer,
  mint: {githubApp: {clientId: a, owner: b, permissions: {contents: read}, repositories: ['${repo}']}}}}";
    assert_mistakes(minted, &[("repo", ""), ("other", "`repo` is not declared")]);
}

#[test]
fn services_on_one_port_are_of_one_kind_and_an_upstream_is_read_strictly() {
    let certificate = rcgen::generate_simple_self_signed(["a.test".into()])
        .unwrap()
        .cert
        .pem();
    assert_mistakes(
        "services: {a: {host: a.test, port: 1, tunnel: tcp}, b: {host: b.test, port: 1}, c: {ROW}}",
        &[
            ("host: a.test, port: 1, tunnel: tcp", "same host and port"),
            (
                "host: b.test, port: 1, cleartext: true",
                "same host and port",
            ),
            (
                "host: 10.0.0.1, upstream: {allowAddresses: [10.0.0.0/8]}",
                "",
            ),
            (
                "host: 10.0.0.1, upstream: {allowAddresses: [10.0.0.2]}",
                "would be refused",
            ),
            (
                "host: c.test, upstream: {allowAddresses: [10.0.0.1/8]}",
                "could mean",
            ),
            (
                "host: c.test, upstream: {ca: text}",
                "no readable certificate",
            ),
            (
                &format!("host: c.test, upstream: {{ca: {certificate:?}}}"),
                "",
            ),
        ],
    );
}

#[test]
fn an_inbound_port_needs_a_range_that_the_node_names() {
    let read = |yaml: &str, live| {
        let inbound_ranges = [("near".into(), vec!["10.0.0.0/8".parse().unwrap()])].into();
        let (spec, findings) =
            document::from_yaml(format!("version: 1\ninbound: [{yaml}]").as_bytes()).unwrap();
        let policy = Policy::compile(
            spec,
            &CompileContext {
                inbound_ranges,
                live,
                ..CompileContext::default()
            },
            findings,
        );
        policy.ok().map(|it| it.inbound.ranges.len())
    };
    let ports = |count| "{port: 1, from: [near]},".repeat(count);
    assert_eq!(
        [1, 256, 257].map(|count| read(&ports(count), false)),
        [Some(1), Some(256), None]
    );
    assert_eq!(
        [false, true].map(|live| read("{port: 1, from: [far]}", live)),
        [None, Some(0)]
    );
    assert_eq!(read("{port: 1}", false), None);
}

#[test]
fn a_neighbour_has_one_exact_name_and_no_other_address() {
    assert_mistakes(
        "services: {s: {upstream: {neighbour: true}, host: 'ROW'}}",
        &[
            ("db", ""),
            ("app_db-1", ""),
            ("db.example.com", "cannot be a neighbour"),
            ("*.db", "cannot be a neighbour"),
            ("localhost", "cannot be a neighbour"),
            ("172.18.0.3", "cannot be a neighbour"),
        ],
    );
    assert_mistakes(
        "services: {s: {host: db, upstream: {neighbour: true, ROW}}}",
        &[
            ("addresses: []", ""),
            ("addresses: [8.8.8.8]", "comes from the container's network"),
            (
                "allowAddresses: [10.0.0.0/8]",
                "comes from the container's network",
            ),
        ],
    );
}

#[test]
fn only_a_credentials_owner_sends_it_to_a_neighbour() {
    assert_mistakes(
        "credentials:
  far: {hosts: [db], secret: {env: K}, inject: bearer}
  near: {hosts: [db, '*.a.test'], secret: {env: K}, inject: bearer, upstream: {neighbour: true}}
services: {s: {ROW}}",
        &[
            ("host: db, credential: near", ""),
            ("host: x.a.test, credential: near", "cannot be a neighbour"),
            (
                "host: db, credential: far, upstream: {neighbour: true}",
                "may not have its own",
            ),
        ],
    );
    assert_mistakes(
        "credentials:
  k:
    hosts: [a.test]
    secret: {env: K}
    inject: bearer
    mint: {oauth2: {grant: clientCredentials, clientId: c}, url: 'https://auth/token', upstream: {neighbour: ROW}}",
        &[("false", ""), ("true", "from the node's network")],
    );
}

#[test]
fn a_shared_credential_goes_to_a_neighbour_only_over_tls() {
    let compiles = |cleartext: bool| {
        let credential = format!(
            "{{hosts: ['db:8443'], secret: {{env: K}}, inject: bearer, cleartext: {cleartext}, \
             upstream: {{neighbour: true}}}}"
        );
        let (credential, _) = document::from_yaml(credential.as_bytes()).unwrap();
        let context = CompileContext {
            shared: [("k".into(), credential)].into(),
            ..CompileContext::default()
        };
        let policy = b"{version: 1, services: {s: {host: db, port: 8443, credential: k}}}";
        let (spec, diagnostics) = document::from_yaml(policy).unwrap();
        Policy::compile(spec, &context, diagnostics).is_ok()
    };
    assert!(compiles(false));
    assert!(!compiles(true));
}

#[test]
fn an_unknown_choice_in_a_list_is_one_mistake() {
    let policy = b"{version: 1, inbound: [{port: 3000, peers: [neighbors]}]}";
    let (spec, diagnostics) = document::from_yaml(policy).unwrap();
    let compiled = Policy::compile(spec, &CompileContext::default(), diagnostics);
    let mistakes = compiled.err().unwrap().diagnostics;
    assert_eq!(mistakes.len(), 1);
    assert!(mistakes[0].remedy.contains("`neighbours`"));
}
