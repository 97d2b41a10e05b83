# Packs this machine's shells, curl and Python into a root file system, at the path in $1.
set -euo pipefail
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cd "$root"

mkdir -p usr/{bin,sbin,lib,lib64} etc/ssl/certs home root var
chmod 755 .
mkdir -m 1777 tmp var/tmp
ln -s usr/{bin,sbin,lib,lib64} .
printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/sh >etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >etc/group
cp /etc/os-release etc
cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs

programs=(/usr/bin/{sh,bash,curl,python3,getent,grep,sed,ip}
    /usr/bin/{cat,chmod,chown,cp,cut,date,dd,echo,env,false,head,id,ln,ls,mkdir,mv,printenv}
    /usr/bin/{readlink,rm,seq,sleep,sort,stat,tail,tee,test,timeout,touch,tr,true,uname,wc})
cp -L "${programs[@]}" usr/bin

python=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
tar -c -C / --exclude={test,'config-*',lib2to3,pydoc_data,ensurepip,sitecustomize.py} \
    "${python#/}" | tar -x

ldd "${programs[@]}" "$python"/lib-dynload/_{ssl,hashlib}.*.so |
    grep -oP '/\S+(?= \(0x)' | sort -u | xargs cp -L --parents -t usr

tar -c --owner=0 --group=0 -f "$1" .
