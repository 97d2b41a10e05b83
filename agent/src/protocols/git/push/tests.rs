//! What the push parser finds, and what it refuses.

use proptest::prelude::*;

use super::*;

/// Encodes packets that are written with `|` between them. `.` is a flush, `A` and `Z` are object
/// ids, and `~` is NUL.
pub fn wire(packets: &str) -> Vec<u8> {
    let packet = |text: &str| {
        let text = text
            .replace("A ", &format!("{} ", "a".repeat(40)))
            .replace('Z', &"0".repeat(40))
            .replace('~', "\0");
        if text == "." {
            "0000".into()
        } else {
            format!("{:04x}{text}", text.len() + 4)
        }
    };
    packets
        .split('|')
        .map(packet)
        .collect::<String>()
        .into_bytes()
}

/// The actions that a push asks for, which must not depend on how the bytes arrive.
fn read(body: &[u8]) -> Result<String, UnreadableBody> {
    let at_once = PushReader::default().advance(body, true);
    let mut reader = PushReader::default();
    let by_bytes =
        (0..=body.len()).find_map(|n| reader.advance(&body[..n], n == body.len()).transpose());
    assert_eq!(
        at_once.as_ref().map(Option::as_ref),
        by_bytes.as_ref().unwrap().as_ref().map(Some)
    );
    let push = at_once?.unwrap();
    let updates = push.refs.iter().map(|update| {
        let verb = if update.is_deletion() {
            "delete"
        } else {
            "push"
        };
        format!("{verb} {}", update.name)
    });
    let options = push.options.iter().map(|option| format!("option {option}"));
    Ok(updates.chain(options).collect::<Vec<_>>().join(", "))
}

const HEAD: &str = "push-cert~ push-options|certificate version 0.1\n|pusher me\n|nonce 1\n";

#[test]
fn every_command_and_option_is_found() {
    let signed = format!(
        "{HEAD}|push-option a\n|\n|Z A refs/x\n|-----BEGIN SSH SIGNATURE-----\n|AAAA\n|\
         -----END SSH SIGNATURE-----\n|push-cert-end\n|.|a|b|."
    );
    for (packets, actions) in [
        (".", ""),
        (
            "Z A refs/heads/a~ report-status|A Z refs/tags/é\n|.",
            "push refs/heads/a, delete refs/tags/é",
        ),
        ("shallow Z\n|shallow Z|Z A refs/x\n|.", "push refs/x"),
        (
            "Z A refs/x~ push-options|.|a=b c|.",
            "push refs/x, option a=b c",
        ),
        ("Z A refs/x~\tpush-options=1|.|a|.", "push refs/x, option a"),
        (&signed, "push refs/x, option a, option b"),
    ] {
        assert_eq!(read(&wire(packets)).as_deref(), Ok(actions), "{packets:?}");
    }
}

#[test]
fn what_a_server_could_read_in_another_way_is_refused() {
    let signature = "-----BEGIN PGP SIGNATURE-----\n";
    for (packets, words) in [
        ("Z A refs/x", "ends within"),
        (".|Z A refs/x|.", "no command"),
        (
            "Z A refs/x|Z A refs/y~ push-options|.|merge|.",
            "capabilities after",
        ),
        ("Z A refs/x\nZ A refs/y|.", "not one line"),
        ("Z A refs/x|shallow Z|.", "not a command"),
        ("Z A refs/x|push-cert\n|.", "not a command"),
        ("Z  A refs/x|.", "not a command"),
        ("0 0 refs/x|.", "not a command"),
        (&format!("Z {} refs/x|.", "g".repeat(40)), "not a command"),
        (&format!("{} A refs/x|.", "g".repeat(40)), "not a command"),
        (&format!("{HEAD}|\n|Z A refs/../x\n|."), "names a ref"),
        ("Z000000000000000000000000 A refs/x|.", "not a command"),
        (&format!("{HEAD}|\n|Z A refs/agent|/x\n|."), "not one line"),
        (&format!("{HEAD}|Z A refs/x\n|."), "malformed"),
        (&format!("{HEAD}|\n|Z A refs/x\n|."), "no end"),
        (
            &format!("{HEAD}|\n|{signature}|Z A refs/y\n|{signature}|push-cert-end\n|.|."),
            "holds a command",
        ),
        (
            &format!("{HEAD}|\n|{signature}|push-cert-end\n|Z A refs/y|.|."),
            "malformed",
        ),
    ] {
        let read = read(&wire(packets));
        assert!(
            read.as_ref().is_err_and(|why| why.contains(words)),
            "{packets:?}: {read:?}"
        );
    }
    for name in [
        "HEAD",
        "refs/a/../b",
        "refs/a//b",
        "refs/a/",
        "refs/a b",
        "refs/a\\b",
        "refs/a\r",
        "refs/.a",
        "refs/a..b",
        "refs/a@{b",
        "refs/a.",
        "refs/a.lock",
        &format!("refs/{}", "a".repeat(MAX_TEXT_BYTES)),
    ] {
        assert!(read(&wire(&format!("Z A {name}|."))).is_err(), "{name:?}");
    }
    for bytes in ["", "0001", "0002", "0003", "0004", "fff1", "+005a", "PACK"] {
        assert!(read(bytes.as_bytes()).is_err(), "{bytes}");
    }
}

#[test]
fn each_limit_is_exact() {
    let options = |count| (0..count).map(|n| format!("o{n}|")).collect::<String>();
    for over in [0, 1, 2] {
        for packets in [
            "Z A refs/x|".repeat(MAX_REFS + over) + ".",
            format!(
                "Z A refs/x~ push-options|.|{}.",
                options(MAX_OPTIONS + over)
            ),
            format!(
                "Z A refs/x~ push-options|.|{}|.",
                "o".repeat(MAX_TEXT_BYTES + over)
            ),
        ] {
            assert_eq!(
                PushReader::default().advance(&wire(&packets), true).is_ok(),
                over == 0
            );
        }
    }
}

proptest! {
    #[test]
    fn a_damaged_push_is_read_or_refused(
        changes in prop::collection::vec((0..200usize, any::<u8>()), 1..4),
    ) {
        let mut body = wire("Z A refs/heads/a~ push-options|A Z refs/tags/b\n|.|option|.");
        let length = body.len();
        for (at, byte) in changes {
            body[at % length] = byte;
        }
        prop_assert!(read(&body).map_or(true, |actions| !actions.contains(['\0', '\n'])));
    }
}
