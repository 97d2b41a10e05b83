//! Rules by type, as tables.

use serde_json::{Value, json};

use super::{Graphql, Operations, rules::GraphqlRule, spec::GraphqlSpec};
use crate::{protocols::Protocol, rules::parameters::Parameters};

fn rule() -> GraphqlRule {
    let spec = json!({
        "query": ["open"],
        "ids": {"item": {"query": "query($id: ID!) {a}", "expect": {"data.team": ["${team}"]}}},
        "types": {
            "Query": {
                "edges": {"team": "Team"},
                "arguments": {"team": {"values": {"name": ["${team}"]}, "any": ["order"]}},
            },
            "Team": {
                "fields": ["id", "count"],
                "edges": {"next": "Team"},
                "hidden": {"parent": "Team"},
                "arguments": {"count": {"any": ["of"]}},
            },
            "Mutation": {
                "fields": ["tag"],
                "arguments": {"tag": {"ids": {"in.ids": "item"}, "textWithout": {"in.text": "^/"}}},
            },
        },
    });
    let spec: GraphqlSpec = serde_json::from_value(spec).unwrap();
    GraphqlRule::new(&spec, &Parameters::from([("team".into(), "web".into())])).unwrap()
}

/// The cause of the refusal, or the number of look-ups and the hidden paths.
fn verdict(query: &str, variables: &str) -> String {
    let body = format!(
        r#"{{"query": {}, "variables": {variables}}}"#,
        Value::from(query)
    );
    let operations = Operations::read(body.as_bytes()).unwrap();
    match Graphql::judge(&[&rule()], &operations) {
        Ok(conditions) => {
            let paths: Vec<String> = conditions
                .hidden_paths
                .iter()
                .map(|path| path.join("."))
                .collect();
            format!("ok {} {paths:?}", conditions.look_ups.len())
        }
        Err(error) => error.cause_for_run().unwrap().into(),
    }
}

#[test]
#[rustfmt::skip]
fn every_field_is_judged_by_its_type_and_its_arguments() {
    let by_variable = r#"query($n: String = "web") {team(name: $n) {id}}"#;
    let tag = "mutation($in: In) {tag(in: $in)}";
    for (query, variables, expected) in [
        (r#"{team(name: "web", first: 2, order: {by: [A]}) {id __typename}}"#, "null", "ok 0 []"),
        (r#"{team(name: "\u0077eb") {id}}"#, "null", "ok 0 []"),
        (r#"{open {anything} team(name: "web") {id}}"#, "null", "ok 0 []"),
        (r#"{team(name: "web") {open}}"#, "null", "Team.open is not listed"),
        (r#"{team(name: "web") {id: secret}}"#, "null", "Team.secret is not listed"),
        (r#"{team(name: "web") {id {secret}}}"#, "null", "Team.id as an edge is not listed"),
        (r#"{team(name: "web") {... on Query {team(name: "web") {id}}}}"#, "null", "a fragment on Query in Team"),
        (r#"{team(name: "web") {id @defer}}"#, "null", "the directive @defer"),
        (r#"{team(name: "web") {id @skip(if: true) count @include(if: true)}}"#, "null", "ok 0 []"),
        (r#"query @live {team(name: "web") {id}}"#, "null", "the directive @live"),
        (r#"{team(name: "web") {... @defer {id}}}"#, "null", "the directive @defer"),
        (r#"{team(name: "web") {...f @defer}} fragment f on Team {id}"#, "null", "the directive @defer"),
        (r#"{team(name: "web") {...f}} fragment f on Team @defer {id}"#, "null", "the directive @defer"),
        (r#"query($n: S @a) {team(name: "web") {id}}"#, "null", "a variable has a directive"),
        (r#"{team(name: "web") {__typename {id}}}"#, "null", "Team.__typename is not listed"),
        (r#"{team(name: "web") {parent {id} parent {count}}}"#, "null", r#"ok 0 ["data.team.parent"]"#),
        (r#"{team(name: "web", org: "x") {id}}"#, "null", "`org` of Query.team is not allowed"),
        (r#"{team(name: "db", name: "web") {id}}"#, "null", "an argument twice"),
        (r#"{team(name: ["web", "db"]) {id}}"#, "null", "has a value that is not allowed"),
        (r#"{team(name: """web""") {id}}"#, "null", "a block string"),
        (r#"{team(name: "web", order: "\\u003a") {id}}"#, "null", "a rare escape"),
        ("{team {id}}", "null", "must be given"),
        ("{team(name: $n) {id}}", r#"{"n": "web"}"#, "does not define"),
        (by_variable, "{}", "ok 0 []"),
        (by_variable, r#"{"n": "db"}"#, "has a value that is not allowed"),
        (by_variable, r#"{"n": null}"#, "must be given"),
        (by_variable, r#"{"n": "db", "n": "web"}"#, "repeat a key"),
        (by_variable, r#""{\"n\": \"db\"}""#, "not an object"),
        (r#"query($n: S = "db", $n: S = "web") {team(name: $n) {id}}"#, "null", "a variable twice"),
        (r#"{t: team(name: "web") {...f next {...f}}} fragment f on Team {p: parent {parent {id}}}"#, "null",
            r#"ok 0 ["data.t.p", "data.t.next.p"]"#),
        (r#"{team(name: "web") {parent {count(of: "x")}}}"#, "null", "within a hidden field"),
        (r#"{team(name: "web") {...f}} fragment f on Team {next {...f}}"#, "null", "64 levels"),
        (tag, r#"{"in": {"ids": ["a", "b", "a"], "text": "x"}}"#, "ok 2 []"),
        (tag, r#"{"in": {"ids": []}}"#, "must be given"),
        (tag, r#"{"in": {"ids": "a b"}}"#, "not the id of an allowed item"),
        (tag, r#"{"in": {"ids": "a", "text": "/x"}}"#, "holds text that matches"),
        (tag, r#"{"in": {"ids": "a", "more": null}}"#, "`in.more` of Mutation.tag is not allowed"),
        (tag, r#"{"in": [{"ids": "a"}, {}]}"#, "`in` of Mutation.tag is not allowed"),
    ] {
        let verdict = verdict(query, variables);
        assert!(verdict.contains(expected), "{query} {variables}: {verdict}");
    }
}

#[test]
fn a_small_request_cannot_cost_much() {
    let doubling =
        (0..40).map(|level| format!("fragment f{level} on Team {{...f{0} ...f{0}}}", level + 1));
    let fragments: String = doubling.collect();
    let query =
        format!(r#"{{team(name: "web") {{...f0}}}} {fragments} fragment f40 on Team {{id}}"#);
    assert!(verdict(&query, "null").contains("10,000 selections"));

    let query = format!(
        r#"query($v: S) {{team(name: "web") {{{}}}}}"#,
        "count(of: $v) ".repeat(100)
    );
    let text = |bytes| json!({"v": "x".repeat(bytes)}).to_string();
    assert!(verdict(&query, &text(100_000)).contains("4 MiB"));
    assert!(verdict(&query, &text(1 << 20)).contains("1 MiB"));

    let spreads = "...f ".repeat(4000);
    let directives = "@skip".repeat(20_000);
    let query =
        format!(r#"{{team(name: "web") {{{spreads}}}}} fragment f on Team {directives} {{id}}"#);
    assert!(verdict(&query, "null").contains("too long"));

    let ids: Vec<u8> = (0..21).collect();
    let variables = json!({"in": {"ids": ids}}).to_string();
    assert!(verdict("mutation($in: In) {tag(in: $in)}", &variables).contains("20 ids"));
}

#[test]
fn each_count_and_length_has_its_limit() {
    let in_team = |selections: &str| format!(r#"{{team(name: "web") {{{selections}}}}}"#);
    let hidden = |count| String::from_iter((0..count).map(|n| format!("p{n}: parent {{id}} ")));
    let alias = |bytes| format!("{}: next {{id}}", "a".repeat(bytes));
    let spread = |times| {
        format!(
            "{} fragment f on Team {{{}}}",
            in_team(&"...f ".repeat(times)),
            "id ".repeat(100)
        )
    };
    for (within, past, words) in [
        (
            in_team(&hidden(100)),
            in_team(&hidden(101)),
            "100 hidden fields",
        ),
        (in_team(&alias(128)), in_team(&alias(129)), "128 bytes"),
        (spread(99), spread(100), "10,000 selections"),
    ] {
        assert!(verdict(&within, "null").starts_with("ok"), "{words}");
        assert!(verdict(&past, "null").contains(words), "{words}");
    }
}
