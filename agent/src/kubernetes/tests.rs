//! The rules, as tables. `tests/cluster` shows them on a real cluster.

use serde_json::{Value, json};

use super::{cgroups, crds, gvisor::GvisorClasses, mutate, pod, resources, validate};
use crate::{
    address::{NodeAddresses, Ranges},
    policy::CompileContext,
};

fn admitted() -> Value {
    let mut pod = json!({"metadata": {"labels": {"postern.dev/policy": "p"}}, "spec": {
        "initContainers": [{"name": "setup"}],
        "containers": [{
            "name": "agent",
            "volumeMounts": [{"name": "kube-api-access-x", "mountPath": "/token"}],
        }],
        "volumes": [{"name": "kube-api-access-x", "projected": {}}],
    }});
    mutate::new_pod(&mut pod, "postern:1", &["GH_TOKEN".into()]);
    pod
}

fn with(mut pod: Value, place: &str, value: Value) -> Value {
    let target = place
        .split('/')
        .fold(&mut pod, |at, step| match step.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[step],
        });
    *target = value;
    pod
}

#[test]
fn a_mutated_pod_is_valid_and_has_no_token() {
    let pod = admitted();
    let mut again = admitted();
    assert_eq!(validate::new_pod(&pod, Some("postern:1")), [""; 0]);
    assert!(!pod.to_string().contains("kube-api-access") && pod.to_string().contains("GH_TOKEN"));
    mutate::new_pod(&mut again, "postern:1", &["GH_TOKEN".into()]);
    assert_eq!(again, pod);
}

#[test]
fn only_a_listed_runtime_class_gets_a_gate_key_and_never_one_of_its_own_choosing() {
    let classes = GvisorClasses(vec!["gvisor".into()]);
    let keyed = |pod: &Value, class: &str| {
        let mut pod = with(pod.clone(), "spec/runtimeClassName", class.into());
        classes.add_gate_key(&mut pod).unwrap();
        pod
    };
    let environment = |pod: &Value| pod["spec"]["initContainers"][0]["env"].clone();
    assert_eq!(environment(&keyed(&admitted(), "kata")), Value::Null);

    let pod = keyed(&admitted(), "gvisor");
    assert_eq!(validate::new_pod(&pod, Some("postern:1")), [""; 0]);
    assert_eq!(classes.gate_key_problem(&pod), None);
    assert_ne!(environment(&keyed(&pod, "gvisor")), environment(&pod));
    assert!(classes.gate_key_problem(&keyed(&pod, "kata")).is_some());

    for altered in [
        json!([environment(&pod)[0], {"name": "LD_PRELOAD", "value": "x"}]),
        json!([{"name": "POSTERN_GATE_KEY", "value": "00"}]),
    ] {
        let pod = with(pod.clone(), "spec/initContainers/0/env", altered);
        let problems = validate::new_pod(&pod, Some("postern:1"));
        assert_eq!(problems, ["the gate or its volume is altered"]);
    }
}

#[test]
fn each_way_round_the_lock_is_refused() {
    let gate = mutate::gate("postern:1");
    for (place, value, words) in [
        ("spec/hostIPC", json!(true), "hostIPC"),
        (
            "spec/volumes",
            json!([{"name": "v", "nfs": {}}]),
            "nfs volume",
        ),
        (
            "spec/containers/0/securityContext/capabilities/drop",
            json!(["CAP_NET_RAW"]),
            "does not drop",
        ),
        (
            "spec/containers/0/securityContext/capabilities/add",
            json!(["CHOWN", "ALL"]),
            "adds `ALL`",
        ),
        (
            "spec/initContainers/1/securityContext/capabilities/add",
            json!(["net_admin"]),
            "`setup` adds",
        ),
        (
            "spec/containers/0/securityContext/seccompProfile/type",
            json!("Localhost"),
            "seccomp",
        ),
        (
            "spec/containers/0/securityContext/procMount",
            json!("Unmasked"),
            "unmasked",
        ),
        (
            "spec/containers/0/lifecycle/postStart/httpGet/host",
            json!("a.test"),
            "`host`",
        ),
        (
            "spec/containers/0/livenessProbe/tcpSocket/host",
            json!("a.test"),
            "`host`",
        ),
        ("spec/initContainers", json!([]), "missing"),
        (
            "spec/initContainers",
            json!([{"name": "first"}, gate]),
            "not the first",
        ),
        ("spec/initContainers/0/image", json!("other"), "altered"),
        ("spec/initContainers/0/args", json!(["--help"]), "altered"),
        (
            "spec/initContainers/0/restartPolicy",
            json!("Always"),
            "altered",
        ),
        (
            "spec/initContainers/0/env",
            json!([{"name": "LD_PRELOAD"}]),
            "altered",
        ),
        (
            "spec/initContainers/0/volumeMounts/0/mountPath",
            json!("/usr/bin"),
            "altered",
        ),
        (
            "spec/volumes",
            json!([{"name": "postern-trust", "configMap": {}}]),
            "altered",
        ),
    ] {
        let problems =
            validate::new_pod(&with(admitted(), place, value), Some("postern:1")).join("; ");
        assert!(problems.contains(words), "{place}: {problems}");
    }
}

#[test]
fn probes_open_their_ports_by_number_or_name() {
    let pod = json!({"spec": {"containers": [{
        "ports": [{"name": "web", "containerPort": 8080}, {"containerPort": 9000}],
        "readinessProbe": {"httpGet": {"port": "web"}},
        "livenessProbe": {"grpc": {"port": 50051}},
        "startupProbe": {"exec": {}},
    }]}});
    assert_eq!(pod::probe_ports(&pod), [8080, 50051]);
}

#[test]
fn a_pods_cgroup_is_found_under_both_drivers_and_every_class() {
    let candidates = cgroups::candidates("1-2");
    for path in [
        "kubepods/pod1-2",
        "kubepods/burstable/pod1-2",
        "kubepods/besteffort/pod1-2",
        "kubepods.slice/kubepods-pod1_2.slice",
        "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod1_2.slice",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1_2.slice",
    ] {
        assert!(candidates.contains(&path.into()), "{path}");
    }
}

#[test]
fn a_policys_author_cannot_aim_a_credential_or_open_a_range() {
    let key = json!({
        "namespaces": ["agents"],
        "hosts": ["a.test"],
        "secret": {"kubernetes": {"name": "s", "key": "k"}},
        "inject": "bearer",
    });
    let policy = json!({"services": {
        "api": {"host": "a.test", "credential": "key"},
        "own": {"host": "b.test"},
    }});
    let context = CompileContext {
        addresses: NodeAddresses {
            deny: Vec::new(),
            openable: Some(Ranges::default()),
        },
        ..CompileContext::default()
    };
    let is_valid = |policy: Value, namespace, key: &Value| {
        resources::compile_policy(policy, namespace, |_| Some(key.clone()), &context).is_ok()
    };
    assert!(is_valid(policy.clone(), "agents", &key) && !is_valid(policy.clone(), "others", &key));
    for (place, value) in [
        ("services/api/host", json!("evil.test")),
        ("services/api/host", json!("*.a.test")),
        ("services/api/port", json!(8443)),
        ("services/api/cleartext", json!(true)),
        ("services/api/tunnel", json!("tls")),
        ("services/api/keepSetCookie", json!(true)),
        ("services/api/upstream", json!({"addresses": ["8.8.8.8"]})),
        (
            "services/own/upstream",
            json!({"allowAddresses": ["10.0.0.0/8"]}),
        ),
        ("services/own/upstream", json!({"caFile": "/etc/shadow"})),
        (
            "services/own",
            json!({"host": "db", "upstream": {"neighbour": true}}),
        ),
        ("inbound", json!([{"port": 80, "peers": ["node"]}])),
        ("services/own/dney", json!(["GET /"])),
        ("inbound", json!([{"port": 80, "from": ["0.0.0.0/0"]}])),
        (
            "credentials/key",
            json!({"hosts": ["a.test"], "secret": key["secret"], "inject": "bearer"}),
        ),
    ] {
        assert!(
            !is_valid(with(policy.clone(), place, value), "agents", &key),
            "{place}"
        );
    }
    for source in [
        json!({"env": "HOME"}),
        json!({"file": "/etc/shadow"}),
        json!({"store": "k"}),
    ] {
        assert!(!is_valid(
            policy.clone(),
            "agents",
            &with(key.clone(), "secret", source)
        ));
    }
    assert!(!is_valid(
        policy,
        "agents",
        &with(key, "upstream/caFile", json!("/etc/shadow"))
    ));
}

#[test]
fn a_definition_never_refuses_or_prunes_what_the_policy_takes() {
    let keep = "x-kubernetes-preserve-unknown-fields";
    let open = json!({keep: true, "nullable": true});
    let text = json!({"type": "string"});
    let holding = |key: &str| json!({"type": "object", "properties": {key: text}});
    for (schema, expected) in [
        (json!(true), open.clone()),
        (json!({"$ref": "#"}), open.clone()),
        (json!({"type": ["string", "null"]}), text.clone()),
        (json!({"type": ["string", "integer"]}), open.clone()),
        (
            json!({"anyOf": [{"oneOf": [text, text]}, {"type": "null"}]}),
            text.clone(),
        ),
        (json!({"anyOf": [text, holding("a")]}), open.clone()),
        (
            json!({"type": "array", "items": true}),
            json!({"type": "array", "items": open}),
        ),
        (
            json!({"oneOf": [holding("a"), holding("b")]}),
            json!({"type": "object", "properties": {"a": text, "b": text}, keep: true}),
        ),
        (
            json!({
                "type": "object",
                "additionalProperties": {"type": "object", "additionalProperties": true},
            }),
            json!({
                "type": "object",
                "additionalProperties": {"type": "object", "properties": {}, keep: true},
            }),
        ),
    ] {
        assert_eq!(crds::structural("", &schema), expected, "{schema}");
    }
}

#[test]
fn the_charts_definitions_are_the_generated_ones() {
    let published: Value =
        serde_json::from_str(include_str!("../../../deploy/chart/crds/postern.json")).unwrap();
    assert!(
        published == crds::definitions(),
        "run `postern kube crds > deploy/chart/crds/postern.json`"
    );
}
