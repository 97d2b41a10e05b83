# Boots Debian's arm64 kernel under QEMU, with no network, and runs `postern doctor` there.
# The arguments are the static binary and an empty folder.
binary=$1
cd "$2"

# An apt for the architecture $1, with lists of its own, so the machine's packages stay as they are.
use_apt_for() {
    mkdir -p "$1/lists/partial" "$1/partial"
    touch "$1/status"
    apt=(-o "APT::Architecture=$1" -o "APT::Architectures=$1" -o APT::Sandbox::User=root
        -o "Dir::State::Lists=$PWD/$1/lists" -o "Dir::State::status=$PWD/$1/status"
        -o "Dir::Cache::archives=$PWD/$1" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
    apt-get -qq "${apt[@]}" update
}

unpack() {
    for package in "$1"/*.deb; do
        dpkg-deb --extract "$package" "$1"
    done
}

use_apt_for amd64
apt-get -qq "${apt[@]}" install --download-only --no-install-recommends qemu-system-arm
unpack amd64

use_apt_for arm64
kernel=$(apt-cache "${apt[@]}" depends linux-image-cloud-arm64 | grep -om1 'linux-image-[0-9].*')
(cd arm64 && apt-get -qq "${apt[@]}" download "$kernel" busybox-static)
unpack arm64

mkdir -p root/bin
cp "$binary" arm64/bin/busybox root/bin
cat > root/init <<'END'
#!/bin/busybox sh
# A sandbox cannot be made on the kernel's first root, which cannot be unmounted.
/bin/busybox --install -s /bin
mkdir /new
mount -t tmpfs none /new
cp -a /bin /doctor /new
exec switch_root /new /doctor
END
cat > root/doctor <<'END'
#!/bin/sh
mkdir -p /dev /etc /proc /run /sys /tmp /usr
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup
mount -t bpf none /sys/fs/bpf
echo root:x:0:0::/:/bin/sh > /etc/passwd
echo root:x:0: > /etc/group
uname -mr
postern doctor
poweroff -f
END
chmod +x root/init root/doctor
(cd root && find . | cpio --create --format=newc --quiet) > initrd

# QEMU is only unpacked, so it runs with the loader and the libraries beside it.
libraries=amd64/lib/x86_64-linux-gnu
timeout 600 $libraries/ld-linux-x86-64.so.2 --library-path $libraries:amd64/usr/lib/x86_64-linux-gnu \
    amd64/usr/bin/qemu-system-aarch64 -machine virt -cpu cortex-a72 -m 1024 -nic none -nographic \
    -no-reboot -kernel arm64/boot/vmlinuz-* -initrd initrd \
    -append 'console=ttyAMA0 quiet panic=-1' < /dev/null | tee console
grep -q '^This machine can enforce' console
