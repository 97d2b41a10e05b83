//! What no real client or server sends.

use bytes::BytesMut;

use super::*;
use crate::policy::spec::PostgresSpec;

fn packet(code: u32, body: &str) -> BytesMut {
    let length = 8 + body.len() as u32;
    BytesMut::from_iter([&length.to_be_bytes(), &code.to_be_bytes(), body.as_bytes()].concat())
}

fn startup(code: u32, body: &str) -> Result<Startup, String> {
    match Opening::parse(&mut packet(code, body)) {
        Ok(Some(Opening::Startup(startup))) => Ok(startup),
        Ok(other) => panic!("{other:?}"),
        Err(error) => Err(error.cause_for_run().unwrap().into()),
    }
}

#[test]
fn only_known_settings_and_the_credentials_database_pass() {
    for (body, expected) in [
        ("\0", ""),
        (
            "user\0root\0database\0shop\0TimeZone\0UTC\0\0",
            "TimeZone=UTC",
        ),
        ("user\0me\0database\0me\0replication\0off\0\0", ""),
        (
            "jit\0on\0options\0-cjit=off  -c search_path=a\\ b\0\0",
            "jit=off,search_path=a b,jit=on",
        ),
        ("application_name\0\0\0", "application_name="),
        ("database\0shop\0database\0other\0\0", "is for the database"),
        ("Replication\0true\0\0", "cannot be set"),
        ("options\0--replication=true\0\0", "cannot be set"),
        ("options\0-c\0\0", "takes only"),
        ("options\0-P\0\0", "takes only"),
        ("\0x\0\0", "cannot be set"),
        ("", "not pairs"),
        ("user\0\0", "not pairs"),
        ("user\0me\0", "not pairs"),
    ] {
        let settings = startup(3 << 16, body).and_then(|startup| {
            Settings::of(&startup, "shop").map_err(|error| error.cause_for_run().unwrap().into())
        });
        match settings {
            Ok(settings) => {
                let pairs = settings
                    .pairs()
                    .map(|(name, value)| format!("{name}={value}"));
                assert_eq!(Vec::from_iter(pairs).join(","), expected, "{body:?}");
            }
            Err(cause) => assert!(
                cause.contains(expected) && expected.contains(' '),
                "{body:?}: {cause}"
            ),
        }
    }
}

#[test]
fn a_packet_is_bounded_and_of_version_3() {
    assert!(startup(2 << 16, "\0").unwrap_err().contains("version 3"));
    assert!(startup(3 << 16, &"x".repeat(10_000)).is_err());
    assert!(Opening::parse(&mut BytesMut::from(&b"GET / HTTP/1.1"[..])).is_err());
    let newer = startup(3 << 16 | 9999, "_pq_.x\0y\0\0").unwrap();
    assert_eq!(
        negotiate_version(&newer)[..],
        *b"v\0\0\0\x13\0\x03\0\0\0\0\0\x01_pq_.x\0"
    );
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../../docs/postgres.md").to_lowercase();
    for name in settings::KNOWN_SETTINGS {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

/// The error after a server has said these things. `NONCE` in one stands for the client's.
fn error_after(messages: &[(u8, &str)]) -> LoginError {
    let role = PostgresSpec::default();
    let (mut login, _) = Login::start(&role, "password", &Settings::default()).unwrap();
    let mut nonce = String::new();
    for (tag, body) in messages {
        let body = body.replace("NONCE", &nonce);
        let length = 4 + body.len() as u32;
        let message = [&[*tag], &length.to_be_bytes()[..], body.as_bytes()].concat();
        match login.advance(&mut BytesMut::from_iter(message)) {
            Ok(LoginStep::Send(sent)) => {
                let sent = String::from_utf8_lossy(&sent);
                assert!(!sent.contains("password"));
                nonce = sent.rsplit_once(",r=").unwrap().1.into();
            }
            Ok(LoginStep::Read) => {}
            Ok(LoginStep::Done { .. }) => break,
            Err(error) => return error,
        }
    }
    panic!("{messages:?} did not fail")
}

#[test]
fn a_server_that_skips_or_weakens_scram_gets_no_session() {
    let offer = (b'R', "\0\0\0\x0aSCRAM-SHA-256\0\0");
    let challenge = (b'R', "\0\0\0\x0br=NONCEx,s=c2FsdA==,i=1");
    let accepted = (b'R', "\0\0\0\0");
    let long = "x".repeat(64 << 10);
    for (messages, words) in [
        (&[(b'R', "\0\0\0\x03")][..], "does not offer"),
        (&[(b'R', "\0\0\0\x05salt")], "does not offer"),
        (&[(b'R', "\0\0\0\x0aOAUTHBEARER\0\0")], "does not offer"),
        (&[offer, accepted], "did not prove"),
        (&[offer, challenge, accepted], "did not prove"),
        (
            &[offer, challenge, (b'R', "\0\0\0\x0cv=c2lnbmF0dXJl")],
            "did not prove",
        ),
        (&[offer, challenge, (b'R', "\0\0\0\x03")], "did not prove"),
        (
            &[offer, (b'R', "\0\0\0\x0br=NONCEx,s=c2FsdA==,i=4000000000")],
            "100,000 rounds",
        ),
        (&[(b'Z', "I")], "as PostgreSQL does"),
        (&[accepted, (b'R', "\0\0\0\x03")], "as PostgreSQL does"),
        (&[accepted, (b'N', &long)], "as PostgreSQL does"),
    ] {
        let error = error_after(messages);
        assert!(
            matches!(error, LoginError::Failed(cause) if cause.contains(words)),
            "{words}: {error:?}"
        );
    }
}

#[test]
fn a_client_that_wants_more_than_version_3_0_is_told_what_it_gets() {
    const VERSION_3_0: u32 = 3 << 16;
    for (version, body, answer) in [
        (VERSION_3_0, "\0", &b""[..]),
        (VERSION_3_0 + 2, "\0", b"v\0\0\0\x0c\0\x03\0\0\0\0\0\0"),
        (
            VERSION_3_0,
            "_pq_.a\0b\0\0",
            b"v\0\0\0\x13\0\x03\0\0\0\0\0\x01_pq_.a\0",
        ),
    ] {
        assert_eq!(negotiate_version(&startup(version, body).unwrap()), answer);
    }
}

#[test]
fn half_a_packet_asks_for_more() {
    let mut received = packet(3 << 16, "user\0a\0\0");
    received.truncate(10);
    assert!(matches!(Opening::parse(&mut received), Ok(None)));
}
