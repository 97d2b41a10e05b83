# Process 1 on the node. If it fails, the kernel panics and QEMU exits.
set -eu
export HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/usr/local/busybox

mount -t proc proc /proc
mount -t sysfs sys /sys
# With the option that systemd sets on a real node.
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
mount -t bpf -o mode=700 bpf /sys/fs/bpf
mkdir -p /dev/pts /dev/shm /var/lib/containerd
mount -t devpts devpts /dev/pts
for folder in /dev/shm /run /tmp /var/lib/containerd; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

# As on a real node, no process stays in the root cgroup.
mkdir /sys/fs/cgroup/system
echo $$ >/sys/fs/cgroup/system/cgroup.procs
ulimit -n 1048576

echo root:x:0:0::/root:/bin/sh >/etc/passwd
echo root:x:0: >/etc/group
echo ID=debian >/etc/os-release
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
printf '127.0.0.1 localhost\n@NODE_IP@ @NODE_NAME@\n' >/etc/hosts
echo nameserver @HOST_IP@ >/etc/resolv.conf
hostname @NODE_NAME@
install /share/runsc-cri.bash /usr/local/bin/runsc-cri

modprobe --all overlay br_netfilter veth nf_conntrack
ip link set lo up
ip address add @NODE_IP@/24 dev eth0
ip link set eth0 up
ip route add default via @HOST_IP@
echo 1 >/proc/sys/net/ipv4/ip_forward
# A bridge otherwise borrows a port's address, and loses it when that pod goes.
ip link add cni0 address 02:00:00:00:00:01 type bridge

# Starts a program again whenever it exits, so that a test may kill it.
keep() {
    while :; do
        "$@" || :
        sleep 1
    done </dev/null >>"/share/$1.log" 2>&1 &
}

# Collecting garbage less often saves emulated work.
export GOGC=400
keep socat -t 86400 TCP-LISTEN:@HELPER_PORT@,bind=@NODE_IP@,range=@HOST_IP@/32,reuseaddr,fork,backlog=64 \
    'EXEC:sh /share/job.sh'
keep containerd --config /share/containerd.toml
keep kube-proxy --kubeconfig /share/kube-proxy.kubeconfig --cluster-cidr @POD_RANGE@ \
    --conntrack-max-per-core 0 --iptables-sync-period 10m
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
keep kubelet --config /share/kubelet.yaml --kubeconfig /share/kubelet.kubeconfig --node-ip @NODE_IP@ \
    --housekeeping-interval 1m

# This also reaps orphans.
wait
