# build-disk.sh CACHE OUT: makes the node's vmlinuz, initrd.img and disk.img from the downloads.
set -euo pipefail
cache=$1
cd "$2"
umask 022
busybox=$cache/debian/usr/bin/busybox
version=$(ls "$cache/kernel/lib/modules")
cp "$cache/kernel/boot/vmlinuz-$version" vmlinuz

# Hard links make the copies free. Nothing below writes into a file that exists.
cp -al "$cache/debian" root
mkdir -p root/{boot,dev,proc,root,run,share,sys,tmp,usr/local/bin,usr/local/busybox,var/lib,var/log}
cp -al "$cache/kernel/lib/modules" root/usr/lib/
cp "$cache/kernel/boot/config-$version" root/boot/
cp "$cache"/kubernetes/bin/{kubelet,kube-proxy} root/usr/local/bin/

modules=root/usr/lib/modules/$version/kernel
rm -r "$modules"/{sound,drivers/net/ethernet,drivers/net/wireless}
find "$modules/drivers" -mindepth 1 -maxdepth 1 ! -name block ! -name char ! -name net ! -name virtio \
    -exec rm -r {} +
chroot root /sbin/depmod "$version"

# What the packages' install scripts would have done.
rm -rf root/var/run
ln -s ../run root/var/run
for name in ip{,6}tables{,-save,-restore}; do ln -sf xtables-nft-multi "root/usr/sbin/$name"; done
for applet in $("$busybox" --list); do ln -s /usr/bin/busybox "root/usr/local/busybox/$applet"; done

mkdir initrd/{bin,dev,modules,node}
cp "$busybox" initrd/bin/
chmod +x initrd/init
# The numbers keep each module after those that it needs.
number=10
for module in $(chroot root /sbin/modprobe --set-version "$version" --all --show-depends \
    virtio_pci virtio_blk virtio_net virtio_rng crc32c_generic ext4 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    cp "root$module" "initrd/modules/$((number++))-${module##*/}"
done
(cd initrd && find . | "$busybox" cpio -o -H newc) >initrd.img

mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d root disk.img 6G >/dev/null
rm -r root initrd
