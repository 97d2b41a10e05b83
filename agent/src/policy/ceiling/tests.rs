//! What each key of a ceiling refuses, in a new policy and in one that is in use.

use std::{sync::Arc, time::Duration};

use super::{Ceiling, CeilingSpec};
use crate::{
    address::{Authority, NodeAddresses},
    document,
    error::ErrorCode,
    policy::{
        CompileContext,
        cluster::ClusterTerms,
        tests::{bind, bind_in, permit, verdict},
    },
};

/// The context of a pod under these ceilings, which are named `0`, `1` and so on.
fn under(ceilings: &[&str]) -> CompileContext {
    let mut terms = ClusterTerms {
        namespace: "agents".into(),
        domain: "cluster.local".into(),
        ..ClusterTerms::default()
    };
    for (index, yaml) in ceilings.iter().enumerate() {
        let (spec, diagnostics) = document::from_yaml::<CeilingSpec>(yaml.as_bytes()).unwrap();
        terms
            .ceilings
            .insert(index.to_string(), diagnostics.finish(spec).unwrap());
    }
    CompileContext::default().in_cluster(Arc::new(terms))
}

#[test]
fn a_service_beyond_a_ceiling_is_a_mistake_and_in_use_is_refused() {
    let no_tools = "allowProviderTools: []";
    let approval = "requireApproval: [{hosts: [api.a.test], rules: [POST /**]}]";
    #[rustfmt::skip]
    let rows = [
        ("allowHosts: ['*.a.test']", "host: b.a.test", ""),
        ("allowHosts: ['*.a.test']", "host: '*.b.a.test'", ""),
        ("allowHosts: ['*.a.test']", "host: a.test", "`a.test` in `allowHosts`"),
        ("allowHosts: ['*.a.test']", "host: '*.test'", "`*.test` in `allowHosts`"),
        ("allowHosts: ['*.a.test']", "host: 8.8.8.8", "`8.8.8.8` in `allowHosts`"),
        ("allowHosts: []", "host: a.test", "`allowHosts`"),
        ("allowHosts: [a.test]", "host: a.test, upstream: {addresses: [8.8.8.8]}", "`8.8.8.8` in `allowHosts`"),
        ("allowHosts: [a.test, 8.8.8.8]", "host: a.test, upstream: {addresses: [8.8.8.8]}", ""),
        ("allowHosts: ['*.shared.svc']", "host: db.shared.svc.cluster.local", ""),
        ("denyHosts: ['*.svc.cluster.local']", "host: db.shared.svc", "`db.shared.svc` in `denyHosts`"),
        ("{allowHosts: ['*.test'], denyHosts: [A.TEST.]}", "host: a.test", "`denyHosts`"),
        ("allowWildcards: []", "host: '*.com', tunnel: tls", "`*.com` in `allowWildcards`"),
        ("allowWildcards: ['*.a.test']", "host: '*.b.a.test'", ""),
        ("allowTunnels: []", "host: a.test, tunnel: tls", "`allowTunnels`"),
        ("allowTunnels: [a.test]", "host: a.test, tunnel: tcp, port: 443", ""),
        ("allowTunnels: [a.test]", "host: a.test, tunnel: tcp, port: 443, upstream: {addresses: [8.8.8.8]}", "`8.8.8.8` in `allowTunnels`"),
        ("denyHosts: [db.shared.svc]", "host: db-0.db.shared.svc", "`denyHosts`"),
        ("denyHosts: [db.shared]", "host: db.shared.svc", "`denyHosts`"),
        ("denyHosts: [a.test]", "host: b.a.test", ""),
        (approval, "host: '*.a.test', tunnel: tls", "a tunnel hides the requests"),
        (approval, "host: other.a.test, tunnel: tls", ""),
        ("requireApproval: [{hosts: ['*.a.test'], rules: [POST /**]}]", "host: b.a.test, tunnel: tls", "a tunnel hides the requests"),
        ("allowWildcards: []", "host: a.test", ""),
        ("allowAddresses: [10.1.0.0/16]", "host: a.test, upstream: {allowAddresses: [10.1.2.0/24]}", ""),
        ("allowAddresses: [10.1.0.0/16]", "host: a.test, upstream: {allowAddresses: [10.0.0.0/8]}", "10.0.0.0/8 in `allowAddresses`"),
        (no_tools, "preset: {name: anthropic@2}", ""),
        (no_tools, "preset: {name: openai@2}", ""),
        (no_tools, "preset: {name: gemini@1}", ""),
        (no_tools, "preset: {name: chatgpt@1}", ""),
        (no_tools, "preset: {name: codeassist@1, project: p}", ""),
        (no_tools, "preset: {name: anthropic@1}", "has no model rules"),
        (no_tools, "host: api.openai.com, tunnel: tls", "has no model rules"),
        (no_tools, "host: '*.anthropic.com'", "has no model rules"),
        (no_tools, "host: '*.mine.openai.azure.com'", "has no model rules"),
        (no_tools, "host: bedrock-runtime.us-east-1.amazonaws.com", "has no model rules"),
        (no_tools, "host: '*.us-east-1.amazonaws.com'", "has no model rules"),
        (no_tools, "host: '*.s3.amazonaws.com'", ""),
        (no_tools, "host: '*.s3.us-east-1.amazonaws.com'", ""),
        (no_tools, "host: '*.execute-api.amazonaws.com'", ""),
        (no_tools, "host: sts.amazonaws.com", ""),
        (no_tools, "host: bedrock-runtime.a.test", ""),
        (no_tools, "host: api.openai.com.a.test", ""),
        (no_tools, "host: '*.build-1'", ""),
        (no_tools, "preset: {name: anthropic@1}", "s.host: "),
        (no_tools, "preset: {name: openai@2}, model: {extraFields: [tools]}", "s.model: "),
        (no_tools, "preset: {name: openai@2}, allow: [POST /v1/assistants]", "lets a body pass unread"),
        (no_tools, "preset: {name: openai@2}, model: {extraFields: [tools]}", "`extraFields`"),
    ];
    for (ceiling, service, words) in rows {
        let policy = format!("services: {{s: {{{service}}}}}");
        let mistake = bind_in(&under(&[ceiling]), &policy)
            .err()
            .unwrap_or_default();
        assert!(
            mistake.contains(words) && mistake.is_empty() == words.is_empty(),
            "{service} under {ceiling}: {mistake}"
        );
        assert!(words.is_empty() || mistake.contains("the ClusterEgressPolicy `0`"));

        let in_use = bind_in(&under(&[ceiling]).for_policy_in_use(), &policy).unwrap();
        let host = in_use.compiled.expanded["s"]
            .host
            .as_ref()
            .unwrap()
            .replace('*', "any");
        let refusal = in_use
            .transport(&Authority::parse(&host, 443).unwrap())
            .err();
        let expected = (!words.is_empty()).then_some(ErrorCode::AboveCeiling);
        assert_eq!(refusal, expected, "{service} under {ceiling}");
    }
}

#[test]
fn under_a_ceiling_a_services_name_leads_to_no_public_address() {
    let public = "8.8.8.8".parse().unwrap();
    for (ceilings, host, is_reachable) in [
        (&["allowHosts: ['*.agents.svc']"][..], "x.agents.svc", false),
        (&["{}"], "'*.agents.svc.cluster.local'", false),
        (&["{}"], "a.test", true),
        (&[], "x.agents.svc", true),
    ] {
        let policy = format!("services: {{s: {{host: {host}}}}}");
        let policy = bind_in(&under(ceilings), &policy).unwrap();
        let route = &policy.compiled.services[0].route;
        let checked = route.check_address(public, &NodeAddresses::default(), &[]);
        assert_eq!(checked.is_ok(), is_reachable, "{host}");
    }
}

#[test]
fn of_several_ceilings_the_strictest_wins() {
    let context = under(&[
        "{allowHosts: ['*.test'], limits: {ttl: 1h, sentBytes: 5}}",
        "{denyHosts: [bad.a.test], limits: {ttl: 2h, sentBytes: 3}, requireApproval: [{hosts: ['*.a.test'], rules: [DELETE /items/*]}]}",
    ]);
    let policy = "services: {all: {host: '*.a.test', allow: ['* /**']}}\nlimits: {ttl: 9h}";
    let policy = bind_in(&context, policy).unwrap();
    let limits = policy.compiled.limits;
    assert_eq!(
        (limits.ttl, limits.sent_bytes),
        (Some(Duration::from_hours(1)), Some(3))
    );
    assert_eq!(verdict(&policy, "GET good.a.test/"), "all");
    assert_eq!(verdict(&policy, "GET bad.a.test/"), "above_ceiling");
    for (request, layer) in [
        ("GET good.a.test/items/1", None),
        (
            "DELETE good.a.test/items/1",
            Some("the ClusterEgressPolicy `1`"),
        ),
        (
            "DELETE good.a.test//ITEMS/1/",
            Some("the ClusterEgressPolicy `1`"),
        ),
    ] {
        let permit = permit(&policy, request);
        assert_eq!(
            policy.ceiling_requiring_approval(&permit),
            layer,
            "{request}"
        );
        assert_eq!(policy.needs_approval(&permit), layer.is_some());
    }
}

#[test]
fn a_policy_in_use_loses_only_the_provider_tools_and_the_ports_that_are_now_beyond() {
    let policy = "services: {m: {preset: {name: anthropic@2, providerTools: {web_search: {}, web_fetch: {}}}}}
inbound: [{port: 80, peers: [node]}, {port: 81, peers: [node]}]";
    let context = under(&["{allowProviderTools: [web_search], allowInboundPorts: [81]}"]);
    let mistakes = bind_in(&context, policy).err().unwrap();
    assert!(
        mistakes.contains("`web_fetch` in `allowProviderTools`"),
        "{mistakes}"
    );
    assert!(mistakes.contains("80 in `allowInboundPorts`"), "{mistakes}");

    let in_use = bind_in(&context.for_policy_in_use(), policy).unwrap();
    let model = in_use.compiled.expanded["m"]
        .protocols
        .model
        .as_ref()
        .unwrap();
    assert_eq!(Vec::from_iter(model.provider_tools.keys()), ["web_search"]);
    assert_eq!(
        verdict(&in_use, "POST api.anthropic.com/v1/messages"),
        "Model"
    );
    let ports = in_use.compiled.inbound.peers.iter().map(|(port, _)| *port);
    assert_eq!(Vec::from_iter(ports), [81]);
}

#[test]
fn a_ceilings_own_mistakes_are_reported() {
    for (yaml, words) in [
        ("allowHost: [a.test]", "did you mean `allowHosts`"),
        ("allowHosts: ['https://a.test/']", "this is a URL"),
        ("allowHosts: ['a.test:443']", "has no port"),
        ("allowTunnels: false", "list"),
        ("allowProviderTools: [websearch]", "no provider tool"),
        (
            "requireApproval: [{rules: [POST /**]}]",
            "needs hosts and rules",
        ),
        ("allowAddresses: [10.0.0.1/8]", "could mean one address"),
        (
            "requireApproval: [{hosts: [a.test]}]",
            "needs hosts and rules",
        ),
        (
            "requireApproval: [{hosts: [a.test], rules: ['GET /${a}']}]",
            "no parameters",
        ),
        ("limits: {ttl: soon}", "not a duration"),
    ] {
        let (spec, mut diagnostics) = document::from_yaml::<CeilingSpec>(yaml.as_bytes()).unwrap();
        Ceiling::read(String::new(), &spec, "cluster.local", &mut diagnostics);
        let mistakes = diagnostics.finish(()).unwrap_err().to_string();
        assert!(mistakes.contains(words), "{yaml}: {mistakes}");
    }
}

#[test]
fn another_ceiling_or_parameter_makes_other_terms() {
    let policy = "services: {a: {host: a.test}}";
    let bound_under = |ceiling| bind_in(&under(&[ceiling]), policy).unwrap();
    let first = bound_under("allowTunnels: []");
    assert!(first.has_same_terms(&bound_under("allowTunnels: []")));
    assert!(!first.has_same_terms(&bound_under("allowTunnels: [a.test]")));

    let policy = "parameters: {repo: {}}\nservices: {a: {host: a.test, allow: ['GET /${repo}']}}";
    let bound_to = |value| bind(policy, &[("repo", value)]).unwrap();
    assert!(bound_to("one").has_same_terms(&bound_to("one")));
    assert!(!bound_to("one").has_same_terms(&bound_to("two")));
}

#[test]
fn no_other_protocol_may_stand_beside_model_rules() {
    let context = under(&["allowProviderTools: []"]);
    let service =
        "services: {m: {host: api.anthropic.com, model: {api: anthropic}, graphql: {query: [a]}}}";
    let mistakes = bind_in(&context, service).err().unwrap();
    assert!(mistakes.contains("another protocol"), "{mistakes}");
}

#[test]
fn neither_a_tool_nor_json_rules_may_send_what_model_rules_do_not_judge() {
    let context = under(&["allowProviderTools: []"]);
    for policy in [
        "services: {m: {preset: {name: anthropic@2}}}
tools: {t: {service: m, request: {method: POST, path: /v1/messages}}}",
        "services: {m: {preset: {name: anthropic@2}, json: {requests: {POST /v1/complete: {body: {any: [prompt]}}}}}}",
    ] {
        let mistakes = bind_in(&context, policy).err().unwrap_or_default();
        assert!(mistakes.contains("do not judge"), "{policy}: {mistakes}");
    }
}

#[test]
fn approvals_are_required_only_on_the_ceilings_hosts() {
    let context = under(&["requireApproval: [{hosts: [held.a.test], rules: [DELETE /**]}]"]);
    let policy = "services: {all: {host: '*.a.test', allow: ['* /**']}}";
    let policy = bind_in(&context, policy).unwrap();
    assert!(policy.needs_approval(&permit(&policy, "DELETE held.a.test/x")));
    assert!(!policy.needs_approval(&permit(&policy, "DELETE other.a.test/x")));
}
