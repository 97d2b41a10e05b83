//! A call that waits for a person.

use super::{server::*, *};
use crate::world;

#[test]
fn silence_refuses_and_so_does_a_seventeenth_question() {
    let world = world();
    let server = Server::start(&world);
    policy(&world, "    approve: [POST /orders]\nlimits: {approvalTimeout: 300ms}");
    let mut shell = world.shell();
    assert_eq!(said(&post(&mut shell, GATEWAY, &call("create", "{}"))), "approval_timeout");
    assert_eq!(post(&mut shell, "https://api.test/Orders/", "{}")["code"], "approval_timeout");
    assert_eq!(
        (world.log().count(json!({"event": "approval", "action": "expired"})), server.take().len()),
        (2, 0)
    );

    policy(&world, "    approve: [POST /orders]");
    let mut shell = world.shell();
    let first = shell.ask(&format!(
        "for _ in {{1..17}}; do {} & done; wait -n; kill $(jobs -p)",
        curl("https://api.test/orders", "{}")
    ));
    assert!(first.contains("too_many_approvals"), "{first}");
    postern_testkit::eventually("they are withdrawn", || {
        (world.log().count(json!({"action": "withdrawn"})) == 16).then_some(())
    });
    assert!(server.take().is_empty());
}
