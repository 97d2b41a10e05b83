//! What a request carries once its credential is in it.

use http::Request;

use super::*;
use crate::policy::{Injection, SigV4};

fn secret(text: &str) -> Secret {
    Secret::new(text.as_bytes()).unwrap()
}

#[test]
fn the_value_takes_the_place_of_whatever_the_run_put_there() {
    let header = Injection::Header { name: "x-key".parse().unwrap(), scheme: None };
    for (injection, target, headers) in [
        (Injection::Query { name: "key".into() }, "/?a=1&key=s3cret%26value", r#"{"x_key": "planted"}"#),
        (header, "/?a=1&&KEY[]=x&b;key=y", r#"{"x-key": "s3cret&value"}"#),
    ] {
        let request = Request::get("/?a=1&&KEY[]=x&b;key=y").header("x_key", "planted");
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        Pass::new(&injection, secret("s3cret&value")).unwrap().inject(&mut head).unwrap();
        head.headers.values_mut().for_each(|value| value.set_sensitive(false));
        assert_eq!((&*head.uri.to_string(), &*format!("{:?}", head.headers)), (target, headers));
    }
}

#[test]
fn a_key_for_signing_is_never_sent() {
    let (service, region, access_key_id) = ("s3".into(), "here".into(), Some("AKID".into()));
    let injection = Injection::SigV4(SigV4 { service, region, access_key_id, allow_copy: false }.into());
    let pass = Pass::new(&injection, secret("s3cret&value")).unwrap();
    assert!(pass.signer().is_some() && pass.inject(&mut Request::new(()).into_parts().0).is_err());
}

#[test]
fn secrets_compare_by_value_and_only_an_object_is_read_as_json() {
    assert!(secret("one-secret") == secret("one-secret\n") && secret("one-secret") != secret("two-secret"));
    assert!(["{not-json}", "say \"hello\""].iter().all(|it| matches!(secret(it).json::<()>(), Ok(None))));
}

#[test]
fn only_listed_headers_are_taken_for_credentials() {
    let found = ["x_api_key", "x-request-id"].map(|name| is_credential_header(&name.parse().unwrap()));
    assert_eq!(found, [true, false]);
}
