//! What a verdict says, and whether it outlasts a change of policy.

use serde_json::json;

use super::*;
use crate::error::ErrorCode;

const POLICY: &str = "credentials:
  key: {hosts: [a.test, 'a.test:80', 'a.test:8080'], secret: {env: K}, inject: bearer, cleartext: true}
services:
  api: {host: a.test, credential: key, allow: ['GET /a*b*bc*d', POST /x, PUT /x], approve: [PUT /**]}
  plain: {host: a.test, port: 8080, credential: key}
  web: {host: a.test, port: 80, credential: key}
  quiet: {host: b.test, logPaths: false, allow: [GET /**]}";

#[test]
fn a_verdict_names_its_rule_and_its_service() {
    let scope = bind(POLICY, &[]).unwrap();
    let posted = permit(&scope, "POST a.test/x?y");
    let put = permit(&scope, "PUT a.test/x");
    assert_eq!((posted.rule(), posted.line_bytes()), (Some("POST /x"), 8));
    assert_eq!(
        [&posted, &put].map(|it| scope.needs_approval(it)),
        [false, true]
    );
    assert_eq!(
        ["/abbcd", "/a-b-bc-d", "/axbcd"]
            .map(|path| decide(&scope, &format!("GET a.test{path}")).is_ok()),
        [true, true, false]
    );
    assert_eq!(
        decide(&scope, "GET a.test/")
            .err()
            .unwrap()
            .service
            .unwrap()
            .name
            .as_str(),
        "api"
    );
    assert_eq!(
        scope.loggable_path(Some(permit(&scope, "GET b.test/").authority()), "/"),
        None
    );
    assert_ne!(
        scope.compiled.spec.digest(),
        bind("", &[]).unwrap().compiled.spec.digest()
    );

    let transport = |to| scope.transport(&Authority::parse(to, 443).unwrap());
    assert_eq!(
        [
            "a.test",
            "a.test:80",
            "a.test:8080",
            "postern.internal:80",
            "postern.internal"
        ]
        .map(transport),
        [
            Ok(Transport::Https),
            Ok(Transport::Http),
            Ok(Transport::Http),
            Ok(Transport::Http),
            Err(ErrorCode::PortNotAllowed)
        ]
    );
}

#[test]
fn a_stream_goes_on_only_where_it_would_have_been_made_the_same_way() {
    let goes_on = |before: &str, now: &str| {
        bind(now, &[])
            .unwrap()
            .renew(&permit(&bind(before, &[]).unwrap(), "POST a.test/x"))
            .is_some()
    };
    let keeping = POLICY.replace("approve:", "keepClientCredentials: true, approve:");
    assert!(goes_on(POLICY, POLICY) && goes_on(POLICY, &keeping) && !goes_on(&keeping, POLICY));
    for (old, new) in [
        ("POST /x", "POST /y"),
        ("env: K", "env: L"),
        ("inject: bearer", "inject: bearer, except: [/x]"),
        (
            "cleartext: true",
            "cleartext: true, upstream: {addresses: [192.0.3.1]}",
        ),
    ] {
        assert!(!goes_on(POLICY, &POLICY.replace(old, new)), "{new}");
    }
}

#[test]
fn a_live_run_loses_only_the_service_that_its_shared_credential_no_longer_reaches() {
    for (hosts, cleartext, service, withdrawn) in [
        ("a.test", false, "host: a.test", false),
        ("b.test", false, "host: a.test", true),
        ("b.test", false, "host: 10.0.0.1", true),
        ("a.test:80", true, "host: a.test, port: 80", false),
        ("a.test:80", false, "host: a.test, port: 80", true),
    ] {
        let key = json!({"hosts": [hosts], "secret": {"env": "K"}, "inject": "bearer", "cleartext": cleartext});
        let shared = [("key".into(), serde_json::from_value(key).unwrap())].into();
        let yaml = format!("version: 1\nservices: {{s: {{credential: key, {service}}}}}");
        let (spec, findings) = document::from_yaml(yaml.as_bytes()).unwrap();
        let policy = Policy::compile(
            spec,
            &CompileContext {
                shared,
                live: true,
                ..CompileContext::default()
            },
            findings,
        )
        .unwrap();
        assert_eq!(
            policy.services[0].credentials[0].disabled, withdrawn,
            "{hosts} {service}"
        );
    }
}

#[test]
fn a_socket_whose_messages_are_judged_ends_when_its_service_is_renamed() {
    let named = |name| format!("services: {{{name}: {{preset: {{name: openai@2}}}}}}");
    let socket = permit(
        &bind(&named("old"), &[]).unwrap(),
        "GET api.openai.com/v1/responses",
    );
    assert!(socket.judges_messages());
    let goes_on = |name| bind(&named(name), &[]).unwrap().renew(&socket).is_some();
    assert_eq!(["old", "new"].map(goes_on), [true, false]);
}
