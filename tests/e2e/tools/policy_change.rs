//! A tool call that meets a new policy on its way.

use super::{server::*, *};
use crate::{
    pipeline::{
        approve, finish_slow_post, replace_policy, start_slow_post, wait_for_withdrawals,
        waiting_call,
    },
    runs::{await_cut, start_stream},
    world,
};

#[test]
fn a_slow_mcp_call_is_written_again_under_the_new_policy() {
    let world = world();
    let server = Server::start(&world);
    policy(&world, "        search: {arguments: {repo: old}}");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");

    start_slow_post(&mut container, GATEWAY);
    policy(
        &world,
        "        search: {write: true, arguments: {repo: new}}",
    );
    replace_policy(&world);
    finish_slow_post(&mut container, &call("search", "{}"));
    let waiting = waiting_call(&world, &daemon);
    assert_eq!(waiting["arguments"], r#"{"repo":"new"}"#);
    assert!(server.take().is_empty());

    approve(&daemon, &waiting);
    assert!(container.ask("wait; cat answer").contains("done for"));
    assert_eq!(
        server.params(),
        [json!({"name": "search", "arguments": {"repo": "new"}})]
    );
}

#[test]
fn a_declared_tool_is_rendered_and_approved_again_under_the_new_policy() {
    let world = world();
    let witness = Witness::start(&world, |_| Response::new(postern_testkit::full("done")));
    let declare = |tool: &str| {
        world.policy(&format!(
            "services: {{s: {{host: api.test, UPSTREAM}}}}\ntools: {{t: {{service: s, {tool}}}}}"
        ));
    };
    declare("request: {path: /first}");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");

    start_slow_post(&mut container, INTERNAL);
    declare("write: true, request: {path: /second}");
    replace_policy(&world);
    finish_slow_post(&mut container, &call("t", "{}"));
    let waiting = waiting_call(&world, &daemon);
    assert_eq!(waiting["endpoint"], "GET https://api.test:443/second");

    declare("write: true, request: {path: /third}");
    replace_policy(&world);
    wait_for_withdrawals(&world, 1);
    let waiting = waiting_call(&world, &daemon);
    assert_eq!(waiting["endpoint"], "GET https://api.test:443/third");
    assert!(witness.take().is_empty());

    approve(&daemon, &waiting);
    assert!(container.ask("wait; cat answer").contains("done"));
    assert_eq!(witness.lines(), ["GET /third"]);
}

#[test]
fn a_stream_that_listens_to_a_server_ends_when_the_servers_rules_change() {
    let world = world();
    let _server = Witness::start(&world, |_| {
        let events = postern_testkit::streamed(async |mut sender| {
            let ping = "data: {\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"ping\"}\n\n";
            sender.send_data(ping.into()).await.unwrap();
            std::future::pending::<()>().await;
        });
        let response = Response::builder().header("content-type", "text/event-stream");
        response.body(events).unwrap()
    });
    policy(&world, "      sampling: true");
    let daemon = world.daemon();
    let mut container = world.container();
    world.attach(&mut container, "c");
    let listen = format!("-H 'accept: text/event-stream' {GATEWAY}");
    start_stream(&mut container, &listen, "events");

    policy(&world, "      sampling: true\n    deny: [GET /other]");
    replace_policy(&world);
    assert_eq!(daemon.metric("postern_streams"), 1.0);
    assert_eq!(
        world.log_of("c").count(json!({"code": "scope_narrowed"})),
        0
    );

    policy(&world, "");
    replace_policy(&world);
    await_cut(&world, "events");
}
