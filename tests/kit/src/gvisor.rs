//! A gVisor sandbox that has been created and not yet started.

use std::{
    fs,
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    cgroup::Cgroup,
    process::{Running, eventually, finish},
    world::World,
};

/// How a test's sandbox is made.
pub struct SandboxOptions<'a> {
    pub runsc: &'a str,
    pub flags: &'a str,
    pub command: &'a [&'a str],
    pub capabilities: &'a [&'a str],
}

impl Default for SandboxOptions<'_> {
    fn default() -> Self {
        Self {
            runsc: "runsc",
            flags: "",
            command: &["bash"],
            capabilities: &[],
        }
    }
}

/// A sandbox with a cgroup and a network namespace of its own. It sees the machine's `/usr`, and
/// the trust files of the run that has its name. Its input and output are those of the `Running`.
pub struct Sandbox {
    streams: Running,
    /// As `runsc create --pid-file` gave it.
    pub sandbox_pid: i32,
    pub cgroup: Cgroup,
    start: Command,
}

impl World {
    pub fn gvisor(&self, name: &str, options: SandboxOptions) -> Sandbox {
        let bundle = self.gvisor_bundle(name, &options);
        let cgroup = self.cgroup();
        let runsc = format!(
            "{} --root /run/runsc --platform=ptrace --ignore-cgroups {}",
            options.runsc, options.flags
        );
        let create = format!(
            "echo $$ > {}/cgroup.procs; exec {runsc} create --pid-file pid {name}",
            cgroup.0.display()
        );
        let mut streams = Running::start(
            self.command("sh")
                .args(["-ec", &create])
                .current_dir(&bundle),
        );
        eventually("runsc has created the sandbox", || {
            streams.has_ended().then_some(())
        });
        let pid = fs::read_to_string(bundle.join("pid"))
            .unwrap_or_else(|_| panic!("runsc failed: {}", streams.stderr()));
        let mut start = self.command("sh");
        start.args(["-ec", &format!("{runsc} start {name}")]);
        Sandbox {
            streams,
            sandbox_pid: pid.parse().unwrap(),
            cgroup,
            start,
        }
    }

    fn gvisor_bundle(&self, name: &str, options: &SandboxOptions) -> PathBuf {
        let bundle = self.path(&format!("bundles/{name}"));
        let trust = self.path(&format!("trust/{name}"));
        self.write(
            &format!("bundles/{name}/rootfs/etc/resolv.conf"),
            "nameserver 192.0.2.53\n",
        );
        self.sh(&format!(
            "mkdir -p {}; cd {}; runsc spec
             for top in bin lib lib64; do ln -s usr/$top rootfs/$top; done
             ip netns add {name}; ip -netns {name} link set lo up",
            trust.display(),
            bundle.display()
        ));

        let file = bundle.join("config.json");
        let mut spec: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        for path in [PathBuf::from("/usr"), trust] {
            let mount =
                json!({"type": "bind", "source": path, "destination": path, "options": ["ro"]});
            spec["mounts"].as_array_mut().unwrap().push(mount);
        }
        for namespace in spec["linux"]["namespaces"].as_array_mut().unwrap() {
            if namespace["type"] == "network" {
                namespace["path"] = format!("/run/netns/{name}").into();
            }
        }
        let capabilities = options.capabilities;
        spec["process"]["capabilities"] =
            json!({"bounding": capabilities, "effective": capabilities, "permitted": capabilities});
        spec["process"]["args"] = json!(options.command);
        spec["process"]["env"] = json!(["PATH=/usr/bin"]);
        fs::write(file, spec.to_string()).unwrap();
        bundle
    }
}

impl Sandbox {
    #[track_caller]
    pub fn start(&mut self) {
        finish(&mut self.start).ok();
    }
}

impl Deref for Sandbox {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.streams
    }
}

impl DerefMut for Sandbox {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.streams
    }
}

/// The records that the table of ways out leaves behind a locked veth. `inbound` is that of the
/// datagram which the test sends in.
pub fn records_behind_a_veth(inbound: Value) -> [Value; 8] {
    [
        json!({"code": "host_not_allowed", "host": "10.9.0.1", "port": 7000}),
        json!({"code": "host_not_allowed", "host": "[fd09::1]", "port": 7000}),
        json!({"event": "dns", "decision": "refused", "host": "leak.test"}),
        json!({"code": "datagram_blocked", "address": "10.9.0.1", "port": 7000}),
        json!({"code": "datagram_blocked", "address": "fd09::1", "port": 7000}),
        json!({"code": "egress_blocked", "address": "10.9.0.1", "protocol": "icmp"}),
        json!({"code": "egress_blocked", "address": "fd09::1", "protocol": "icmp"}),
        inbound,
    ]
}
