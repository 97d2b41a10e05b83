#!/bin/bash
# Calls runsc, and makes a container's cgroup for it. runsc would fail to, as the test's cgroup
# hierarchy has no controller.
cgroup=/sys/fs/cgroup/sandbox-${!#}
runsc=(/run/runsc-program --ignore-cgroups --platform=ptrace)
case " $* " in
*" create "*) mkdir "$cgroup" && echo $$ >"$cgroup/cgroup.procs" && exec "${runsc[@]}" "$@" ;;
*" delete "*)
    "${runsc[@]}" "$@" || exit
    while [ -d "$cgroup" ] && ! rmdir "$cgroup" 2>/dev/null; do sleep 0.1; done
    ;;
*" start "*)
    # This runsc takes any network namespace that shows `net.core.rmem_default` for the node's, and
    # recent kernels show it in all of them.
    exec unshare --mount sh -c 'mount -t tmpfs tmpfs /proc/sys/net && exec "$@"' sh "${runsc[@]}" "$@"
    ;;
*) exec "${runsc[@]}" "$@" ;;
esac
