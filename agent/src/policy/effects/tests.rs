use serde_json::{Value, json};

use super::*;

fn stored() -> Value {
    json!({
        "version": 1,
        "inbound": [{"port": 80, "peers": ["node"]}],
        "credentials": {"key": {"hosts": ["a.test"], "paths": ["/v1/**"], "secret": {"store": "k"}, "inject": "bearer"}},
        "services": {
            "api": {"host": "a.test", "credential": "key", "allow": ["GET /a", "GET /b"], "deny": ["* /x"]},
            "wiki": {"host": "w.test", "upstream": {"allowAddresses": ["10.0.0.0/8"]}},
        },
    })
}

/// Whether the change needs an admin, and whether it only narrows.
fn judge(old: &Value, place: &str, value: Value) -> (bool, bool) {
    let mut new = old.clone();
    let (parents, key) = place.rsplit_once('/').unwrap();
    let parent = new.pointer_mut(parents).unwrap().as_object_mut().unwrap();
    if value.is_null() {
        parent.remove(key)
    } else {
        parent.insert(key.into(), value)
    };
    let [old, new] = [old.clone(), new].map(|it| serde_json::from_value(it).unwrap());
    (
        admin_effect(&old, &new, false).is_some(),
        only_narrows(&old, &new),
    )
}

#[test]
fn a_change_is_judged_by_its_effect() {
    let admin = (true, false);
    let member = (false, false);
    let anyone = (false, true);
    for (place, value, who) in [
        ("/credentials/key/hosts", json!(["a.test", "b.test"]), admin),
        ("/credentials/key/paths", json!(null), admin),
        ("/credentials/key/cleartext", json!(true), admin),
        (
            "/credentials/key/upstream",
            json!({"addresses": ["8.8.8.8"]}),
            admin,
        ),
        ("/credentials/key/upstream", json!({"ca": "x"}), admin),
        ("/credentials/key/secret", json!({"env": "HOME"}), admin),
        ("/credentials/key/inject", json!({"query": "q"}), admin),
        (
            "/credentials/other",
            json!({"secret": {"store": "k"}}),
            admin,
        ),
        (
            "/services/wiki/upstream",
            json!({"caFile": "/etc/shadow"}),
            admin,
        ),
        ("/services/wiki/host", json!("other.test"), admin),
        ("/services/api/keepSetCookie", json!(true), admin),
        (
            "/services/db",
            json!({"host": "db", "upstream": {"neighbour": true}}),
            admin,
        ),
        (
            "/credentials/key/upstream",
            json!({"neighbour": true}),
            admin,
        ),
        (
            "/inbound",
            json!([{"port": 80, "peers": ["node", "anyone"]}]),
            admin,
        ),
        ("/inbound", json!([{"port": 81, "peers": ["node"]}]), admin),
        ("/inbound", json!([{"port": 80, "peers": ["node"]}]), anyone),
        ("/inbound", json!([]), anyone),
        ("/services/api/allow", json!(["GET /**"]), member),
        ("/services/api/deny", json!([]), member),
        ("/services/api/links", json!({"page": ["GET /a"]}), member),
        ("/services/new", json!({"host": "b.test"}), member),
        ("/limits", json!({"ttl": "1000h"}), member),
        ("/credentials/key", json!(null), member),
        ("/credentials/key/disabled", json!(true), anyone),
        ("/services/api/allow", json!(["GET /b"]), anyone),
        ("/services/api/deny", json!(["* /y", "* /x"]), anyone),
        ("/services/wiki", json!(null), anyone),
    ] {
        assert_eq!(
            judge(&stored(), place, value.clone()),
            who,
            "{place} = {value}"
        );
    }
}

#[test]
fn protocols_and_presets_are_judged_by_their_effect_too() {
    let admin = (true, false);
    let member = (false, false);
    let anyone = (false, true);
    let mut old = stored();
    old["services"]["api"]["git"] = json!({"a/b": {"fetch": true, "push": ["x/*"]}});
    old["services"]["api"]["graphql"] = json!({"query": ["a", "b"]});
    old["services"]["hub"] = json!({"preset": {"name": "slack@1", "access": "write"}});
    old["services"]["npm"] = json!({
        "host": "n.test", "preset": {"name": "npm@1"}, "upstream": {"allowAddresses": ["10.0.0.0/8"]},
    });
    for (place, value, who) in [
        (
            "/services/npm/preset/downloadHosts",
            json!(["inside.test"]),
            admin,
        ),
        ("/services/api/git", json!(null), member),
        ("/services/api/git/a~1b/delete", json!(true), member),
        ("/services/api/git/a~1b/tags", json!(["*"]), member),
        ("/services/api/git/other", json!({"fetch": true}), member),
        ("/services/api/graphql", json!(null), member),
        ("/services/api/graphql/path", json!("/elsewhere"), member),
        ("/services/api/graphql/mutation", json!(["a"]), member),
        ("/services/npm/preset/index", json!("/other"), member),
        ("/services/hub/preset/name", json!("linear@1"), member),
        ("/services/api/git", json!({}), anyone),
        ("/services/api/git/a~1b/push", json!([]), anyone),
        ("/services/api/graphql/query", json!(["b"]), anyone),
        ("/services/hub/preset/access", json!("read"), anyone),
        ("/services/hub/deny", json!(["POST /**"]), anyone),
    ] {
        assert_eq!(judge(&old, place, value.clone()), who, "{place} = {value}");
    }
}

#[test]
fn each_right_of_a_protocol_narrows_only_by_being_dropped() {
    let mut old = stored();
    let api = &mut old["services"]["api"];
    api["git"] = json!({
        "none": {},
        "all": {"fetch": true, "delete": true, "locks": true, "push": ["a"], "pushOptions": ["a"]},
    });
    api["graphql"] = json!({
        "query": ["a"],
        "subscription": ["a"],
        "ids": {"item": {"query": "{a}"}},
        "types": {"T": {
            "fields": ["a"], "fragments": ["T"], "edges": {"e": "T"}, "hidden": {"h": "T"},
            "arguments": {"a": {"any": ["x"]}},
        }},
    });
    api["model"] = json!({"api": "openai", "models": ["a"]});
    for (place, value, narrows) in [
        ("git/none/fetch", json!(true), false),
        ("git/none/delete", json!(true), false),
        ("git/none/locks", json!(true), false),
        ("git/all/push", json!(["a", "b"]), false),
        ("git/all/pushOptions", json!(["a", "b"]), false),
        ("git/all/fetch", json!(false), true),
        ("git/all/delete", json!(false), true),
        ("git/all/locks", json!(false), true),
        ("graphql/query", json!(["a", "b"]), false),
        ("graphql/subscription", json!(["a", "b"]), false),
        ("graphql/ids/item", json!({"query": "{b}"}), false),
        ("graphql/types/U", json!({}), false),
        ("graphql/types/T/fields", json!(["a", "b"]), false),
        ("graphql/types/T/fragments", json!(["T", "U"]), false),
        ("graphql/types/T/edges/e", json!("U"), false),
        ("graphql/types/T/hidden/h", json!("U"), false),
        ("graphql/types/T/arguments/a/any", json!(["x", "y"]), false),
        ("graphql/types/T/fields", json!([]), true),
        ("graphql/types/T/edges", json!({}), true),
        ("model/api", json!("azure"), false),
        ("model/models", json!(["a", "b"]), false),
        ("model/models", json!([]), true),
    ] {
        let (_, found) = judge(&old, &format!("/services/api/{place}"), value.clone());
        assert_eq!(found, narrows, "{place} = {value}");
    }
}

#[test]
fn what_looks_like_less_can_be_more() {
    let mut old = stored();
    old["credentials"]["key"]["disabled"] = true.into();
    assert_eq!(
        judge(&old, "/credentials/key/disabled", json!(false)),
        (true, false)
    );
    old["services"]["all"] = json!({"host": "*.test", "allow": ["* /**"]});
    assert_eq!(judge(&old, "/services/wiki", json!(null)), (false, false));
}

#[test]
fn approvals_and_mcp_rights_narrow_only_one_way() {
    let mut old = stored();
    old["services"]["api"]["approve"] = json!(["POST /a"]);
    old["services"]["api"]["mcp"] =
        json!({"tools": {"a": {"write": true}, "b": {}}, "resources": ["r"], "prompts": ["p"]});
    old["services"]["api"]["mcp"]["sampling"] = json!(true);
    for (place, value, narrows) in [
        ("/services/api/allow", json!([]), true),
        ("/services/api/approve", json!(["POST /a", "POST /b"]), true),
        ("/services/api/approve", json!([]), false),
        ("/services/api/mcp/tools/b", json!(null), true),
        ("/services/api/mcp/tools/a/write", json!(false), false),
        ("/services/api/mcp/path", json!("/other"), false),
        ("/services/api/mcp/resources", json!(["r", "s"]), false),
        ("/services/api/mcp/prompts", json!(["q"]), false),
        ("/services/api/mcp/sampling", json!(false), true),
        ("/services/api/mcp/elicitation", json!(true), false),
    ] {
        assert_eq!(
            judge(&old, place, value.clone()),
            (false, narrows),
            "{place} = {value}"
        );
    }
    old["tools"] = json!({"t": {"service": "wiki", "followRedirects": true}});
    assert_eq!(
        judge(&old, "/services/api/allow", json!(["GET /a"])),
        (false, true)
    );
    old["services"]["api"]["keepSetCookie"] = true.into();
    assert_eq!(
        judge(&old, "/services/api/allow", json!(["GET /**"])),
        (false, false)
    );
}
