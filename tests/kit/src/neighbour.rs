//! A listening host on a link from a run's namespace, so that only the lock stops a packet.

use crate::{process::Running, world::World};

pub struct Neighbour<'a> {
    world: &'a World,
    watcher: Running,
    /// Runs a command at a place whose packets reach the neighbour, whether or not the run is locked.
    unlocked: String,
}

impl<'a> Neighbour<'a> {
    pub fn of(pid: i32, world: &'a World) -> Self {
        let inside = format!("nsenter -t {pid} -n");
        world.sh(&format!(
            "ip link add outside address 2:0:0:0:0:1 type veth peer name inside address 2:0:0:0:0:2 netns {pid}
             end() {{
                $1 ip address add 10.9.0.$3/24 dev $2; $1 ip address add fd09::$3/64 dev $2 nodad; $1 ip link set $2 up
                for far in 10.9.0.$4 fd09::$4; do $1 ip neighbour add $far lladdr 2:0:0:0:0:$4 dev $2; done
             }}
             end env outside 1 2; end '{inside}' inside 2 1
             {inside} sh -c 'echo 0 65535 > /proc/sys/net/ipv4/ping_group_range'
             until ip link show outside | grep -q 'state UP' && {inside} ip link show inside | grep -q 'state UP'; do sleep .1; done"
        ));
        Self::start(world, "env", inside)
    }

    /// For a lock on the node's end of a veth. That end is `box-veth`, on a bridge that joins the
    /// namespace `box` at 10.9.0.2, the neighbour at 10.9.0.1 and the node at 10.9.0.3.
    pub fn across_bridge(world: &'a World) -> Self {
        world.sh(
            "address() {
                $1 ip address add 10.9.0.$3/24 dev $2; $1 ip address add fd09::$3/64 dev $2 nodad; $1 ip link set $2 up
             }
             join() {
                ip link add $1-veth type veth peer name $2 netns $1; ip link set $1-veth master switch up
                address \"ip netns exec $1\" $2 $3
                until bridge link show dev $1-veth | grep -q forwarding && ip -n $1 link show $2 | grep -q 'state UP'; do sleep .1; done
             }
             ip link add switch address 2:0:0:0:0:3 type bridge mcast_snooping 0; address env switch 3
             ip netns add neighbour; join neighbour outside 1; join box inside 2
             until ip link show switch | grep -q 'state UP'; do sleep .1; done
             ip -n box route add default via 10.9.0.3
             ip netns exec box sh -c 'echo 0 65535 > /proc/sys/net/ipv4/ping_group_range'",
        );
        Self::start(world, "ip netns exec neighbour", "env".into())
    }

    fn start(world: &'a World, at_neighbour: &str, unlocked: String) -> Self {
        let mut watcher =
            Running::start(world.command("env").args(at_neighbour.split(' ')).args([
                "python3",
                "-uc",
                include_str!("neighbour.py"),
            ]));
        assert_eq!(watcher.line(), "ready");
        Self {
            world,
            watcher,
            unlocked,
        }
    }

    /// What the way gave the run, and whether any packet came of it.
    pub fn watch(&mut self, run: &mut Running, way: &str) -> (String, bool) {
        run.write(&format!("{way}\n"));
        (run.line(), self.packets() > 0)
    }

    /// Since it was last asked.
    pub fn packets(&mut self) -> u64 {
        self.world.sh(&format!(
            "{} bash -c 'echo marker > /dev/udp/10.9.0.1/7000'",
            self.unlocked
        ));
        self.watcher.line().parse().unwrap()
    }

    /// Sends the run a datagram, and has it look for one.
    pub fn reaches(&mut self, run: &mut Running) -> String {
        self.world.sh("bash -c 'echo in > /dev/udp/10.9.0.2/7000'");
        self.watch(run, "receive").0
    }
}
