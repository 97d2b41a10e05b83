//! What a request carries once its credential is in it.

use http::Request;

use super::*;
use crate::{
    audit::tests::recorded,
    policy::{
        BoundPolicy, Injection, SigV4,
        tests::{bind, permit},
    },
    text::Name,
};

fn secret(text: &str) -> Secret {
    Secret::new(text.as_bytes()).unwrap()
}

#[test]
fn the_value_takes_the_place_of_whatever_the_run_put_there() {
    let header = Injection::Header {
        name: "x-key".parse().unwrap(),
        template: Default::default(),
    };
    for (injection, target, headers) in [
        (
            Injection::Query {
                name: "key".into(),
                template: Default::default(),
            },
            "/?a=1&key=s3cret%26value",
            r#"{"x_key": "planted"}"#,
        ),
        (
            header,
            "/?a=1&&KEY[]=x&b;key=y",
            r#"{"x-key": "s3cret&value"}"#,
        ),
    ] {
        let request = Request::get("/?a=1&&KEY[]=x&b;key=y").header("x_key", "planted");
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        PreparedCredential::new(&injection, secret("s3cret&value"))
            .unwrap()
            .inject(&mut head)
            .unwrap();
        head.headers
            .values_mut()
            .for_each(|value| value.set_sensitive(false));
        assert_eq!(
            (&*head.uri.to_string(), &*format!("{:?}", head.headers)),
            (target, headers)
        );
    }
}

#[test]
fn a_key_for_signing_is_never_sent() {
    let service = "s3".into();
    let region = "here".into();
    let access_key_id = Some("AKID".into());
    let injection = Injection::SigV4(
        SigV4 {
            service,
            region,
            access_key_id,
            allow_copy: false,
        }
        .into(),
    );
    let prepared = PreparedCredential::new(&injection, secret("s3cret&value")).unwrap();
    let (mut head, ()) = Request::new(()).into_parts();
    prepared.inject(&mut head).unwrap();
    assert!(prepared.signer().is_some() && head.headers.is_empty() && head.uri == "/");
}

#[test]
fn secrets_compare_by_value_and_only_an_object_is_read_as_json() {
    assert!(
        secret("one-secret") == secret("one-secret\n")
            && secret("one-secret") != secret("two-secret")
    );
    assert!(
        ["{not-json}", "say \"hello\""]
            .iter()
            .all(|text| matches!(secret(text).json::<()>(), Ok(None)))
    );
}

#[test]
fn only_listed_headers_are_taken_for_credentials() {
    let found =
        ["x_api_key", "x-request-id"].map(|name| is_credential_header(&name.parse().unwrap()));
    assert_eq!(found, [true, false]);
}

/// A credential with these keys added, and its secret.
fn keyring(more: &str, value: &str, previous: Option<&Keyring>) -> (BoundPolicy, Keyring) {
    let yaml = format!(
        "credentials: {{k: {{hosts: [a.test], secret: {{kubernetes: {{name: n, key: k}}}}, \
         {more}}}}}
services: {{a: {{host: a.test, credential: k, allow: [GET /]}}}}"
    );
    let policy = bind(&yaml, &[]).unwrap();
    let store = SecretStore::in_state_dir("none".as_ref(), "none".into());
    store
        .set_cluster_secrets([(("n".into(), "k".into()), value.as_bytes().to_vec().into())].into());
    let keyring = Keyring::load(
        &policy.compiled.credentials,
        &store,
        &Name::default_workspace(),
        &Default::default(),
        previous,
    );
    (policy, keyring.unwrap())
}

#[tokio::test]
async fn a_key_serves_only_the_policy_that_it_was_loaded_for() {
    let (policy, first) = keyring("inject: bearer", "first-secret", None);
    let (later_policy, later) = keyring(
        "inject: bearer, inTools: true",
        "later-secret",
        Some(&first),
    );
    let old = recorded(permit(&policy, "GET a.test/"));
    let new = recorded(permit(&later_policy, "GET a.test/"));
    let old_key = first.loaded(&old.service().credentials[0]).unwrap();
    let key = later.loaded(&new.service().credentials[0]).unwrap();
    assert!(later.check_available(&old).is_err());
    assert_eq!(
        [
            key.for_template(&new),
            key.for_template(&old),
            old_key.for_template(&old)
        ],
        [Some("later-secret"), None, None]
    );
    let value_for = async |permit| {
        key.prepare(permit, &policy.parameters, || unreachable!())
            .await
            .ok()
            .map(|prepared| prepared.value.clone())
    };
    assert!(
        value_for(&new).await == Some(secret("later-secret")) && value_for(&old).await.is_none()
    );

    assert!(
        !later.has_same_secrets(&first)
            && later.has_same_secrets(&keyring("inject: bearer", "later-secret", None).1)
    );
    let (policy, disabled) = keyring("inject: bearer, disabled: true", "first-secret", None);
    assert!(
        disabled
            .check_available(&permit(&policy, "GET a.test/"))
            .is_err()
    );
}

#[tokio::test]
async fn a_secret_that_stays_is_prepared_again_for_another_injection() {
    let (_, first) = keyring("inject: bearer", "same-secret", None);
    let (policy, later) = keyring("inject: {header: x-key}", "same-secret", Some(&first));
    let permit = recorded(permit(&policy, "GET a.test/"));
    let key = later.loaded(&permit.service().credentials[0]).unwrap();
    let prepared = key
        .prepare(&permit, &policy.parameters, || unreachable!())
        .await;
    let (mut head, ()) = Request::new(()).into_parts();
    prepared.ok().unwrap().inject(&mut head).unwrap();
    assert_eq!(head.headers["x-key"], "same-secret");
}

#[test]
fn a_replaced_secret_stays_masked() {
    let secrets = ["first-secret", "later-secret", "third-secret"];
    let last = secrets.iter().fold(None, |previous, value| {
        Some(keyring("inject: bearer", value, previous.as_ref()).1)
    });
    assert_eq!(
        last.unwrap()
            .needles()
            .mask(secrets.join(" ").as_bytes())
            .map(|(_, masks)| masks),
        Some(3)
    );
}
