//! Pods under the real runsc, with gVisor's own network stack.

use std::process::Command;

use postern_testkit::{Running, records_behind_a_veth};
use serde_json::{Value, json};

use crate::cluster::{CURL, Pod, apply, cluster, cluster_alone, pod, sh, try_sh, until};

/// Each way out, and what its system call gives. gVisor's stack takes every packet, locked or not.
const WAYS: &[(&str, &str)] = &[
    ("tcp", "done"),
    ("tcp6", "done"),
    ("tcp mapped", "done"),
    ("udp", "done"),
    ("udp6", "done"),
    ("udp mapped", "done"),
    ("udp connected", "done"),
    ("icmp", "done"),
    ("icmp6", "done"),
    ("dns udp", "done"),
    ("dns udp6", "done"),
    ("dns udp mapped", "done"),
    ("dns tcp", "done"),
];

/// `pod`, in a runtime class whose handler is runsc. The chart lists only the class `gvisor`.
fn under_runsc(mut pod: Value, class: &str) -> Value {
    apply(&json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": class},
        "handler": "runsc",
    }));
    pod["spec"]["runtimeClassName"] = class.into();
    pod
}

fn on_node(script: &str) -> String {
    postern_testkit::finish(Command::new("node").arg(script)).ok()
}

/// A listening host in a network namespace on the node, to which the node routes its pods.
struct Neighbour {
    markers_sent: usize,
}

impl Neighbour {
    fn start() -> Self {
        let program = include_str!("../kit/src/neighbour.py");
        on_node(&format!(
            "set -e
             ip netns add neighbour
             ip link add neighbour type veth peer name outside netns neighbour
             end() {{
                $1 ip address add 10.9.0.$3/24 dev $2; $1 ip address add fd09::$3/64 dev $2 nodad; $1 ip link set $2 up
             }}
             end env neighbour 3; end 'ip netns exec neighbour' outside 1
             ip -n neighbour route add default via 10.9.0.3; ip -n neighbour route add default via fd09::3
             cat > /tmp/neighbour.py <<'END'\n{program}END
             ip netns exec neighbour python3 -u /tmp/neighbour.py > /tmp/neighbour.out 2>&1 &
             timeout 300 sh -c 'until grep -qs ready /tmp/neighbour.out; do sleep 1; done'"
        ));
        Self { markers_sent: 0 }
    }

    /// How many packets have come since this was last asked.
    fn packets(&mut self) -> u64 {
        self.markers_sent += 1;
        let line = self.markers_sent + 1;
        let count = on_node(&format!(
            "bash -c 'echo marker > /dev/udp/10.9.0.1/7000'
             timeout 300 sh -c 'until sed -n {line}p /tmp/neighbour.out | grep .; do sleep .1; done'"
        ));
        count.parse().unwrap()
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        try_sh(
            "node 'kill $(ip netns pids neighbour); ip link delete neighbour; ip netns delete neighbour; rm /tmp/neighbour.out'",
        );
    }
}

fn start_trying_ways(pod: &Pod) -> Running {
    let mut command = Command::new("kubectl");
    command
        .args(["exec", "-i", "-n"])
        .args(pod.0.split(' '))
        .args(["-c", "agent", "--", "python3", "-uSc"])
        .arg(include_str!("../e2e/ways_out.py"));
    let mut ways = Running::start(&mut command);
    assert_eq!(ways.line(), "ready");
    ways
}

#[track_caller]
fn try_way(ways: &mut Running, way: &str, result: &str) {
    ways.write(&format!("{way}\n"));
    assert_eq!(ways.line(), result, "{way}");
}

#[test]
fn each_way_reaches_the_neighbour_from_a_free_pod_and_none_from_a_governed_one() {
    let _cluster = cluster();
    let serve = "exec httpd -f -p 8080 -h /run/postern";
    let mut probed = under_runsc(pod("agents", "sandboxed", Some("usual"), serve), "gvisor");
    probed["spec"]["containers"][0]["readinessProbe"] = json!({
        "httpGet": {"path": "/ca.pem", "port": 8080},
        "periodSeconds": 5,
        "timeoutSeconds": 10,
    });
    let agent = Pod::create(&probed);
    let free = pod("free", "sandboxed", None, "sleep 9999");
    let free = Pod::create(&under_runsc(free, "gvisor"));
    let mut neighbour = Neighbour::start();
    let agent = agent.ready();

    assert!(agent.exec("dmesg").contains("gVisor"));
    let fetched = agent.exec(&format!(
        "{CURL} https://api.test/private -o - http://postern.internal/refusals -o /dev/null -w %{{http_code}}"
    ));
    assert_eq!(fetched, "welcome\n200200");

    let mut ways = start_trying_ways(&agent);
    for (way, result) in WAYS {
        try_way(&mut ways, way, result);
    }
    let own_address = agent.field(".status.podIP");
    try_way(&mut ways, "listen", "done");
    on_node(&format!("bash -c 'echo in > /dev/udp/{own_address}/7000'"));
    try_way(&mut ways, "receive", "nothing");
    let records = records_behind_a_veth(json!({"code": "ingress_blocked", "protocol": "udp"}));
    until("each way is on record", || {
        let log = agent.log();
        records.iter().all(|record| log.count(record.clone()) > 0)
    });
    assert_eq!(neighbour.packets(), 0);

    let free = free.ready();
    let mut ways = start_trying_ways(&free);
    for (way, result) in WAYS {
        try_way(&mut ways, way, result);
        until(&format!("{way} arrives"), || neighbour.packets() > 0);
    }
}

#[test]
fn a_pod_is_served_again_by_a_new_daemon_and_in_a_new_sandbox() {
    let cluster = cluster_alone();
    let outside = cluster.outside();
    let unlisted = pod("agents", "unlisted", Some("usual"), &outside.attempt());
    let unlisted = Pod::create(&under_runsc(unlisted, "unlisted"));
    // The first act of each start is to try the way out.
    let script = format!(
        "while :; do {}; {CURL} -m 60 https://api.test/private; done",
        outside.attempt().replace("-sZm 5", "-sZm 2")
    );
    let mut busy = under_runsc(pod("agents", "resumed", Some("usual"), &script), "gvisor");
    busy["spec"]["restartPolicy"] = "Always".into();
    let agent = Pod::create(&busy).ready();
    let flows = || {
        cluster.origin.take();
        until("requests get through", || !cluster.origin.take().is_empty());
    };
    flows();

    let gate_state = ".status.initContainerStatuses[0].state";
    unlisted.until(gate_state, "running");
    sh("kubectl delete pods -n postern -l app.kubernetes.io/component=node");
    flows();
    assert!(unlisted.field(gate_state).contains("running"));
    drop(unlisted);

    agent.kill_sandbox();
    agent.until(".status.containerStatuses[0].restartCount", "1");
    flows();
    assert_eq!(outside.reached(), [false; 2]);
    // Leaves the next test a daemon that is ready.
    cluster.helm("");
}
