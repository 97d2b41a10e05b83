# Makes new mount and cgroup namespaces look like a machine on which the engines are installed.
# $1 is the engine's folder, $2 the unpacked packages, and $3 the name of its folder in /etc.
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /dev/shm
mount -t overlay overlay -o "lowerdir=$2/usr:/usr" /usr
# `postern setup` copies the program here, if it was built where others than root can change it.
mount -t tmpfs -o mode=755 tmpfs /usr/local/bin

# The engines write to these, whatever they are told.
for folder in etc opt var; do
    layer=$1/data/layers/$folder
    mkdir -p "$layer/upper" "$layer/work"
    mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$layer/upper,workdir=$layer/work" /$folder
done
rm -f /etc/resolv.conf
ln -s "$1/resolv.conf" /etc/resolv.conf
mkdir -p "/etc/$3"
mount --bind "$1/etc" "/etc/$3"

# A cgroup that has processes cannot hand controllers to its children.
mkdir /sys/fs/cgroup/engine
echo $$ >/sys/fs/cgroup/engine/cgroup.procs
echo ready
exec cat
