#!/bin/busybox sh
# Debian's kernel needs modules before it can see the disk and the shared folder.
set -e
busybox mount -t devtmpfs dev /dev
for module in /modules/*; do busybox insmod "$module"; done
busybox mount -t ext4 -o noatime,nobarrier /dev/vda /node
busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /node/share
busybox mount --move /dev /node/dev
exec busybox switch_root /node /bin/sh /share/boot.sh
