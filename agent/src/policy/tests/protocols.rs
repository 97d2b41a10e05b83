//! Judging a body that has been read, and telling of it.

use super::*;
use crate::{
    error::ErrorCode,
    protocols::{
        ParsedBody, about,
        git::{
            GitBody, LfsBatch,
            push::{PushReader, tests::wire},
        },
    },
};
use serde_json::json;

fn scope() -> BoundPolicy {
    let policy = "services:
  s:
    host: a.test
    git: {open: {push: [x, refs/notes/*], pushOptions: [ci.*]}, shut: {fetch: true}, bare: {push: [x], delete: true}}
    graphql: {query: [a, b], mutation: [c]}
    mcp: {tools: {t: {}}}";
    bind(policy, &[]).unwrap()
}

fn push(packets: &str) -> ParsedBody {
    let push = PushReader::default().advance(&wire(packets), true);
    ParsedBody::new(GitBody::Push(push.unwrap().unwrap()))
}

#[test]
fn a_pending_request_says_what_its_body_must_satisfy() {
    for (path, rule, content_type, requirement) in [
        (
            "open/git-receive-pack",
            "git open",
            "application/x-git-receive-pack-request",
            "it deletes nothing, pushes only refs/heads/x, refs/notes/*, and has no push option but ci.*",
        ),
        (
            "bare/git-receive-pack",
            "git bare",
            "application/x-git-receive-pack-request",
            "it pushes or deletes only refs/heads/x, and has no push option",
        ),
        (
            "shut/info/lfs/objects/batch",
            "git shut",
            "application/vnd.git-lfs+json",
            "its LFS operation is download",
        ),
        (
            "graphql",
            "graphql /graphql",
            "application/json",
            "its top-level fields are all among: query {a b}, mutation {c}",
        ),
        (
            "mcp",
            "mcp /mcp",
            "application/json",
            "MCP, with only these tools: t",
        ),
    ] {
        let it = pending(&scope(), &format!("POST a.test/{path}"));
        assert_eq!(
            (it.rule(), it.format().content_type, &*it.requirement()),
            (rule, content_type, requirement)
        );
    }
    assert!(
        decide(&scope(), "POST a.test/else/git-receive-pack")
            .err()
            .unwrap()
            .service
            .is_some()
    );
}

#[test]
fn lfs_follows_the_rights_to_fetch_and_to_push() {
    for (repository, operation, allowed) in [
        ("open", "upload", true),
        ("open", "download", false),
        ("shut", "upload", false),
        ("shut", "download", true),
    ] {
        let batch =
            LfsBatch::read(format!(r#"{{"operation":"{operation}","objects":[]}}"#).as_bytes())
                .unwrap();
        let pending = pending(
            &scope(),
            &format!("POST a.test/{repository}/info/lfs/objects/batch"),
        );
        assert_eq!(
            pending.judge(&ParsedBody::new(GitBody::Lfs(batch))).is_ok(),
            allowed,
            "{repository} {operation}"
        );
    }
}

#[test]
fn a_refused_push_is_told_ref_by_ref_in_the_form_that_git_asked_for() {
    let pending = pending(&scope(), "POST a.test/open/git-receive-pack");
    let told = |packets| {
        let body = pending.error_body(&push(packets), ErrorCode::RefNotAllowed)?;
        Some(String::from_utf8(body.bytes.into()).unwrap())
    };
    let report = |lines: &str| String::from_utf8(wire(&format!("unpack ok\n|{lines}|."))).unwrap();
    assert_eq!(told("Z A refs/y|."), None);
    let both = format!(
        "ng refs/heads/x postern: Not sent, as another ref of this push is refused.\n|ng refs/y postern: {}\n",
        ErrorCode::RefNotAllowed
    );
    assert_eq!(
        told("Z A refs/heads/x~ report-status-v2|Z A refs/y|."),
        Some(report(&both))
    );
    let banded = format!(
        "\x01{}|.",
        report("ng refs/heads/x postern: The run may not use this push option.\n")
    );
    let asked = "Z A refs/heads/x~ report-status side-band-64k push-options|.|merge|.";
    assert_eq!(told(asked).map(String::into_bytes), Some(wire(&banded)));

    let denial = pending.judge(&push(asked)).err().unwrap();
    assert_eq!(
        (denial.rule.as_deref(), denial.detail.as_deref()),
        (Some("git open"), Some("option merge"))
    );
    assert!(denial.service.is_some());
    assert!(
        pending
            .judge(&push("Z A refs/notes/a~ push-options|.|ci.skip|."))
            .is_ok()
    );
}

#[test]
fn a_record_keeps_what_the_decision_rested_on() {
    let reading = push("Z A refs/x~ push-options|.|merge|.");
    assert_eq!(
        about(&Target::parse("/", None).unwrap(), Some(&reading)).unwrap()["push"]["options"],
        json!(["merge"])
    );
    for (query, noted) in [
        (
            "service=git-upload-pack",
            Some(json!({"service": "git-upload-pack"})),
        ),
        ("service=x", None),
    ] {
        assert_eq!(
            about(&Target::parse("/a/info/refs", Some(query)).unwrap(), None),
            noted
        );
    }
}

#[test]
#[rustfmt::skip]
fn mistakes_in_graphql_rules_are_told() {
    assert_mistakes("services: {s: {host: a.test, graphql: ROW}}", &[
        ("{query: [a_b*], types: {Query: {fields: [a_1]}}}", ""),
        ("{path: '/*', query: [a]}", "not one plain path"),
        ("{query: ['']}", "not a field's name"),
        ("{types: {Team: {fields: [a]}}}", "no request could start here"),
        ("{types: {Query: {edges: {a: Team}}}}", "`Team` is not listed"),
        ("{types: {Query: {fields: ['']}}}", "not a field's name"),
        ("{types: {Query: {fields: [a-b]}}}", "not a field's name"),
        ("{types: {Query: {fields: [a], arguments: {b: {any: [x]}}}}}", "this field is not listed"),
    ]);
}

#[test]
#[rustfmt::skip]
fn mistakes_in_model_rules_are_told() {
    let domain = |name| format!("providerTools: {{web_search: {{domains: [{name}]}}}}");
    assert_mistakes("services: {s: {host: a.test, model: {api: openai, ROW}}}", &[
        (&domain("a-b.test"), ""),
        (&domain(""), "no domain is listed"),
        (&domain("a..test"), "not a domain"),
        ("basePath: ''", ""),
        ("basePath: v1", "not a plain path"),
        ("basePath: '/v1?a'", "not a plain path"),
        ("models: ['']", "not one model's name"),
        ("models: ['a,b']", "not one model's name"),
        ("extraFields: [a..b]", "not a field's path"),
        ("extraFields: ['a[0]']", "not a field's path"),
        ("extraFields: ['*']", "not a field's path"),
    ]);
    assert_mistakes("services: {s: {host: a.test, model: {api: codeassist, project: ROW}}}", &[
        ("'example.com:acme-1'", ""),
        ("'-a'", "not one project's id"),
        ("'a*'", "not one project's id"),
    ]);
}
