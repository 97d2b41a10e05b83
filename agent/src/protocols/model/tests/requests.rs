//! What the rules make of a request's body.

use std::collections::BTreeSet;

use crate::{
    document,
    protocols::model::{
        Api, ModelRequest, ModelSpec, Operation,
        contents::{PROVIDER_TOOLS, URL_SOURCES},
        rules::{ModelRules, only_narrows},
        shapes::{ANTHROPIC, GEMINI, OPENAI},
    },
};

fn spec(yaml: &str) -> ModelSpec {
    let (spec, diagnostics) = document::from_yaml(yaml.as_bytes()).unwrap();
    diagnostics.finish(spec).unwrap()
}

fn read(operation: Operation, body: &str) -> Result<ModelRequest, &'static str> {
    ModelRequest::read(Api::Gemini, operation, None, body.as_bytes())
}

/// Each row is a request's fields beside its model, and `ok` or a part of the refusal's cause.
#[track_caller]
fn judges(operation: Operation, rules: &str, rows: &[(&str, &str)]) {
    let rules = ModelRules::new(&spec(rules));
    for (fields, expected) in rows {
        let body = format!(r#"{{"model": "m-1", {fields}}}"#);
        let verdict = match read(operation, &body).map(|request| rules.judge(&request.asks)) {
            Ok(Ok(())) => "ok".to_owned(),
            Ok(Err(error)) => error.cause_for_run().unwrap().to_owned(),
            Err(cause) => cause.to_owned(),
        };
        let is_expected = verdict == *expected || (*expected != "ok" && verdict.contains(expected));
        assert!(is_expected, "{fields}: {verdict}");
    }
}

#[test]
fn the_formats_load_and_use_only_the_listed_provider_tools() {
    let formats = [&*ANTHROPIC, &*OPENAI, &*GEMINI];
    let used: BTreeSet<&str> = formats
        .iter()
        .flat_map(|format| format.provider_tools())
        .collect();
    assert_eq!(used, BTreeSet::from(PROVIDER_TOOLS));
    let manual = include_str!("../../../../../docs/models.md");
    for tool in PROVIDER_TOOLS {
        assert!(manual.contains(&format!("| `{tool}` |")), "{tool}");
    }
}

#[test]
#[rustfmt::skip]
fn a_request_in_code_assists_wrapper_is_judged_like_any_other() {
    judges(Operation::GenerateWrappedContent, "{project: p, models: [m-*]}", &[
        (r#""project": "q""#, "the project `q`"),
        (r#""project": "p", "user_prompt_id": "1", "request": {"session_id": "s", "contents": []}"#, "ok"),
        (r#""request": {"tools": [{"urlContext": {}}]}"#, "web_fetch"),
        (r#""request": {"contents": [{"parts": [{"fileData": {"fileUri": "u"}}]}]}"#, URL_SOURCES),
        (r#""request": {"model": "models/other"}"#, "other"),
        (r#""tools": [{"urlContext": {}}]"#, "tools"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_body_has_one_reading_or_is_refused() {
    let deep = format!(r#""messages": {}{}"#, "[".repeat(30), "]".repeat(30));
    let deep_data = format!(r#""metadata": {}{}"#, "[".repeat(5000), "]".repeat(5000));
    let many: Vec<String> = (0..129).map(|number| format!(r#""f{number}": 1"#)).collect();
    judges(Operation::Messages, "{}", &[
        (r#""model": "m-2""#, "repeats a key"),
        (r#""mod\u0065l": "m-2""#, "repeats a key"),
        (r#""tools": [{"type": "custom", "type": "web_fetch_20250910"}]"#, "repeats a key"),
        (r#""tools": [{"name": "a", "t\u0079pe": "web_\u0066etch_20250910"}]"#, "`web_fetch`"),
        (r#""Tools": [{"type": "web_fetch_20250910"}]"#, "the field `Tools`"),
        (r#""tools": {"type": "web_fetch_20250910"}"#, "`web_fetch`"),
        (r#""tools": [[{"type": "web_fetch_20250910"}]]"#, "`web_fetch`"),
        (r#""tools": ["web_fetch"]"#, "a plain value in tools"),
        (r#""tools": [{"type": 1}]"#, "not valid JSON"),
        (r#""top_k": {"url": "http://a.test"}"#, "an object in top_k"),
        (r#""top_k": [[{"url": "http://a.test"}]]"#, "an object in top_k"),
        (r#""top_k": 1} {"tools": 1"#, "not valid JSON"),
        (r#""top_k": NaN"#, "not valid JSON"),
        (r#""metadata": {"a": 1, "a": 2}, "tools": null, "mcp_servers": []"#, "ok"),
        (&deep, "nested more than 24"),
        (&deep_data, "ok"),
        (&many.join(","), "more than 128"),
    ]);
    for body in ["[]", "\u{feff}{}", r#"{"model": ["m"]}"#] {
        assert!(read(Operation::Messages, body).is_err(), "{body}");
    }
}

#[test]
#[rustfmt::skip]
fn text_and_the_clients_own_tools_pass_whatever_they_are_called() {
    judges(Operation::Messages, "{}", &[
        (r#""messages": [{"role": "user", "content": "fetch https://a.test/?q=1"}]"#, "ok"),
        (r#""tools": [{"name": "web_fetch", "input_schema": {"type": "url", "url": 1}}]"#, "ok"),
        (r#""messages": [{"content": [{"type": "tool_use", "name": "mcp__a__b", "input":
            {"type": "image", "source": {"type": "url", "url": "https://a.test"}}}]}]"#, "ok"),
        (r#""messages": [{"content": [{"text": "\ud800", "type": "text"}]}]"#, "ok"),
    ]);
    judges(Operation::Responses, "{}", &[
        (r#""tools": [{"type": "function", "name": "web_search"}, {"type": "shell"}]"#, "ok"),
        // As Codex writes to a sub-agent.
        (r#""input": [{"type": "agent_message", "author": "/root", "recipient": "/root/x",
            "content": [{"type": "encrypted_content", "encrypted_content": "a"}],
            "internal_chat_message_metadata_passthrough": {"turn_id": "1"}}]"#, "ok"),
        (r#""tools": [{"type": "shell", "environment": {"type": "local"}}], "background": false"#, "ok"),
        (r#""input": [{"content": [{"type": "input_image", "image_url": "data:image/png;base64,AA"}]}]"#, "ok"),
    ]);
    judges(Operation::GenerateContent, "{}", &[
        (r#""tools": [{"function_declarations": [{"name": "googleSearch"}]}]"#, "ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_is_not_known_to_be_inert_is_refused() {
    let part = |part: &str| format!(r#""messages": [{{"role": "user", "content": [{part}]}}]"#);
    judges(Operation::Messages, "{}", &[
        (&part(r#"{"type": "image", "source": {"type": "s3", "key": "k"}}"#), "s3 in messages.content.source"),
        (&part(r#"{"type": "image", "source": "https://a.test"}"#), "a plain value"),
        (&part(r#"{"type": "image", "source": {"type": "base64", "data": "https://a.test"}}"#), URL_SOURCES),
        (&part(r#"{"type": "image", "source": {"type": "base64", "url": "x"}}"#), "`messages.content.source.url`"),
        (&part(r#"{"type": "video"}"#), "video in messages.content"),
        (&part(r#"{"text": "a"}"#), "no type"),
        (r#""tools": [{"type": "bash_20990101"}]"#, "`bash_20990101`"),
        (r#""container": "c-1""#, "`code_execution`"),
    ]);
    judges(Operation::Chat, "{}", &[
        (&part(r#"{"type": "image_url", "image_url": "https://a.test"}"#), URL_SOURCES),
        (&part(r#"{"type": "image_url", "image_url": {"url": " data:,"}}"#), URL_SOURCES),
        (&part(r#"{"type": "image_url", "image_url": {"url": "/etc/passwd"}}"#), URL_SOURCES),
        (&part(r#"{"type": "file", "file": {"file_id": "https:\/\/a.test"}}"#), URL_SOURCES),
        (&part(r#"{"type": "file", "file": {"file_data": "gs\u003a//bucket"}}"#), URL_SOURCES),
        (&part(r#"{"type": "text", "image_url": "https://a.test"}"#), "`messages.content.image_url`"),
        (r#""web_search_options": {}"#, "`web_search`"),
        (r#""api_base": "https://a.test""#, "the field `api_base`"),
    ]);
    judges(Operation::Responses, "{}", &[
        (r#""background": true"#, "`background`"),
        (r#""prompt": {"id": "p"}"#, "`stored_prompts`"),
        (r#""input": [{"content": [{"type": "input_audio", "audio_url": "https://a.test"}]}]"#, "input_audio"),
        (r#""storage_routing": {"routing_key": "k"}"#, "the field `storage_routing`"),
        (r#""type": "response.append""#, "response.append"),
    ]);
    judges(Operation::GenerateContent, "{}", &[
        (r#""contents": {"parts": {"file_data": {"file_uri": "https://a.test"}}}"#, URL_SOURCES),
        (r#""tools": [{"url_context": {}}]"#, "`web_fetch`"),
        (r#""tools": [{"urlContext": null, "url_context": {}}]"#, "repeats a key"),
        (r#""tools": [{"newTool": {}}]"#, "`newTool`"),
        (r#""modelArmorConfig": {"promptTemplateName": "projects/other"}"#, "`external_services`"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_policy_opens_tools_and_fields_by_name() {
    let rules = "{providerTools: {web_search: {domains: [docs.rs]}, code_execution: {}, new_1: {}},
        extraFields: [top_a, messages.top_b]}";
    let search = |list: &str| format!(r#""tools": [{{"allowed_domains": {list}, "type": "web_search_20250305"}}]"#);
    let confined = "must be confined to docs.rs";
    judges(Operation::Messages, rules, &[
        (&search(r#"["docs.rs", "A.Docs.rs/tokio/*"]"#), "ok"),
        (&search("[]"), confined),
        (&search("null"), confined),
        (&search(r#"["docs.rs", "a.test"]"#), confined),
        (&search(r#"["evildocs.rs"]"#), confined),
        (&search(r#"["a.test/.docs.rs"]"#), confined),
        (&search(r#"["a.test#.docs.rs"]"#), confined),
        (&search(r#"["docs.rs/,a.test"]"#), confined),
        (r#""tools": [{"type": "web_search_20250305", "allowed_domains": ["docs.rs"]},
            {"type": "web_search_20260209"}]"#, confined),
        (r#""messages": [{"content": [{"type": "web_search_tool_result", "content": []}]}]"#, "ok"),
        (r#""tools": [{"type": "new_1", "anything": {}}]"#, "ok"),
        (r#""tools": [{"type": "new_1", "type": "web_fetch_20250910"}]"#, "repeats a key"),
        (r#""tools": [{"type": "code_execution"}]"#, "code_execution in tools"),
        (r#""top_a": {"a": 1}, "messages": [{"top_b": 1}]"#, "ok"),
        (r#""top_b": 1"#, "the field `top_b`"),
        (r#""messages.top_b": 1"#, "does not know"),
        (r#""x": 1, "y": 2"#, "the field `x` and `y`"),
    ]);
    judges(Operation::Responses, rules, &[
        (r#""tools": [{"type": "web_search", "filters": {"allowed_domains": ["docs.rs"]}}]"#, "ok"),
        (r#""tools": [{"type": "web_search_preview"}]"#, confined),
        (r#""tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]"#, "ok"),
        (r#""tools": [{"type": "code_interpreter", "container": {"type": "auto",
            "network_policy": {"type": "allowlist", "allowed_domains": ["docs.rs"]}}}]"#, "`code_network`"),
    ]);
    judges(Operation::GenerateContent, rules, &[(r#""tools": [{"googleSearch": {}}]"#, confined)]);
}

#[test]
#[rustfmt::skip]
fn every_model_that_may_serve_a_call_must_be_listed() {
    judges(Operation::Messages, "{models: [m-*]}", &[
        (r#""fallbacks": [{"model": "m-2"}]"#, "ok"),
        (r#""fallbacks": [{"model": "big"}]"#, "the model `big`"),
        (r#""fallbacks": "default""#, "the model `*`"),
        (r#""fallbacks": [{"model": "m-2,big"}]"#, "not plain"),
        (r#""fallbacks": [{"model": "m-/../big"}]"#, "not plain"),
        (r#""tools": [{"type": "advisor_20260301", "model": "big"}]"#, "the model `big`"),
    ]);
    judges(Operation::Responses, "{models: [m-*], providerTools: {image_generation: {}}}", &[
        (r#""tools": [{"type": "image_generation", "model": "m-2"}]"#, "ok"),
        (r#""tools": [{"type": "image_generation"}]"#, "the model `*`"),
    ]);
    judges(Operation::EmbedContent, "{models: [m-1]}", &[
        (r#""requests": [{"model": "models/m-1"}]"#, "ok"),
        (r#""requests": [{"model": "models/m-1"}, {"model": "models/big"}]"#, "the model `big`"),
    ]);
    assert_eq!(read(Operation::Chat, "{}").unwrap().asks.models, ["*"]);
    for model in ["gpt-4o-search-preview", "o3-deep-research", "openai/gpt-5:online"] {
        let request = read(Operation::Chat, &format!(r#"{{"model": "{model}"}}"#)).unwrap();
        assert_eq!(request.asks.provider_tools.first().unwrap().name, "web_search");
    }
}

#[test]
fn a_limit_on_output_counts_only_if_it_is_one() {
    for (fields, expected) in [
        (r#""max_tokens": 7"#, Some(7)),
        (r#""max_tokens": 7, "max_completion_tokens": 9"#, Some(9)),
        (r#""max_tokens": 7, "max_completion_tokens": -1"#, None),
        (r#""max_tokens": 0"#, None),
        (r#""max_tokens": 1e9"#, None),
        (r#""max_tokens": null"#, None),
    ] {
        let request = read(Operation::Chat, &format!("{{{fields}}}")).unwrap();
        assert_eq!(request.metered.unwrap().max_output, expected, "{fields}");
    }
}

#[test]
fn an_estimate_cannot_be_talked_down() {
    let metered = |body: String| {
        let request = ModelRequest::read(Api::Openai, Operation::Responses, None, body.as_bytes());
        request.unwrap().metered.unwrap()
    };
    let file = |media_type| {
        let data = format!("data:{media_type};base64,{}", "A".repeat(300_000));
        metered(format!(
            r#"{{"input": {{"content": {{"type": "input_file", "file_data": "{data}"}}}}}}"#
        ))
    };
    assert!(file("application/pdf").estimated_input > 100_000);
    assert!(file("image/png").estimated_input < 2000);
    assert!(metered(r#"{"stream": true}"#.into()).stops_when_cut);
    assert!(!metered(r#"{"stream": true, "background": true}"#.into()).stops_when_cut);
}

#[test]
#[rustfmt::skip]
fn each_list_and_name_has_its_limit() {
    let list = |key: &str, item: &str, count: usize| {
        let items = (0..count).map(|number| item.replace('#', &number.to_string()));
        format!(r#""{key}": [{}]"#, Vec::from_iter(items).join(","))
    };
    let search = |item: &str, count| {
        let domains = list("allowed_domains", item, count);
        format!(r#""tools": [{{"type": "web_search_20250305", {domains}}}]"#)
    };
    let fields = Vec::from_iter((0..128).map(|number| format!(r#""f{number}": 1"#)));
    let too_many = "more than 128 models, provider tools, domains";
    judges(Operation::Messages, "{providerTools: {web_search: {}}}", &[
        (&list("fallbacks", r#"{"model": "other-#"}"#, 127), "ok"),
        (&list("fallbacks", r#"{"model": "other-#"}"#, 128), too_many),
        (&list("tools", r#"{"type": "new_#"}"#, 129), too_many),
        (&list("messages", r#"{"new_#": 1}"#, 129), too_many),
        (&search(r#""a#.test""#, 128), "ok"),
        (&search(r#""a#.test""#, 129), too_many),
        (&search(&format!(r#""{}""#, "a".repeat(40_000)), 1), too_many),
        (&fields.join(","), "more than 128 fields"),
        (&format!(r#""{}": 1"#, "a".repeat(257)), "more than 256 bytes"),
    ]);
}

#[test]
fn a_call_is_bounded_only_by_what_its_request_shows() {
    let metered = |operation, body: &str| read(operation, body).unwrap().metered.unwrap();
    let messages = |fields: &str| metered(Operation::Messages, &format!("{{{fields}}}"));
    let plain = messages("");
    assert!(plain.max_input.is_some());
    assert!(!plain.is_open_ended && !plain.stops_when_cut);
    for fields in [
        r#""new_field": 1"#,
        r#""tools": [{"type": "web_search_20250305"}]"#,
        r#""tools": [{"type": "tool_search_tool_regex"}]"#,
    ] {
        assert!(messages(fields).is_open_ended, "{fields}");
    }
    let image = r#""messages": [{"content": [{"type": "image", "source": {"type": "base64", "data": "AA"}}]}]"#;
    assert_eq!(messages(image).max_input, None);
    let continued = metered(Operation::Responses, r#"{"previous_response_id": "r"}"#);
    assert_eq!(continued.max_input, None);
    assert_eq!(metered(Operation::Embeddings, "{}").max_output, Some(0));
}

#[test]
fn only_taking_rights_away_narrows() {
    let old = spec("{models: [a, b], providerTools: {web_search: {domains: [a.test, b.test]}}}");
    for (new, narrows) in [
        ("{models: [a]}", true),
        (
            "{models: [], providerTools: {web_search: {domains: [a.test]}}}",
            true,
        ),
        ("{}", false),
        ("{models: [c]}", false),
        ("{models: [a], providerTools: {web_search: {}}}", false),
        ("{models: [a], providerTools: {mcp: {}}}", false),
        ("{models: [a], extraFields: [x]}", false),
        ("{models: [a], basePath: /v2}", false),
    ] {
        assert_eq!(only_narrows(&old, &spec(new)), narrows, "{new}");
    }
}

#[test]
fn another_project_is_no_narrowing() {
    let old = spec("{api: codeassist, project: a}");
    assert!(only_narrows(&old, &old));
    assert!(!only_narrows(&old, &spec("{api: codeassist, project: b}")));
}
