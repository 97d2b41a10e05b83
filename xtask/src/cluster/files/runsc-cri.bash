#!/bin/bash
# Lets containerd's runc shim run a pod under runsc, as Debian does not package gVisor's own shim.
#
# That shim gives a container its streams at `create`, and waits for the process in the pid file.
# runsc takes the streams at `start`, and has one process for the whole pod. So each container but
# the pod's first gets a stand-in process, which starts the container and ends as it does.
set -eu
runsc=(runsc --platform=ptrace)
while [[ $1 == --* ]]; do
    runsc+=("$1" "$2")
    shift 2
done
id=${!#}
signals=/run/runsc-cri/$id

stand_in() {
    read -r <"$signals/start"
    status=0
    "${runsc[@]}" start "$id" || status=$?
    echo $status >"$signals/started"
    [ $status = 0 ] || exit $status
    [[ $("${runsc[@]}" wait "$id") =~ \"exitStatus\":\ *([0-9]+) ]]
    exit "${BASH_REMATCH[1]}"
}

if [ "$1" = create ]; then
    # create --bundle BUNDLE --pid-file FILE ID
    "${runsc[@]}" "$@"
    if grep -q '"io.kubernetes.cri.container-type":"container"' "$3/config.json"; then
        mkdir -p "$signals"
        mkfifo "$signals/start" "$signals/started"
        stand_in <&0 &
        printf %s $! >"$5"
    fi
elif [ "$1" = start ] && [ -d "$signals" ]; then
    echo >"$signals/start"
    read -r status <"$signals/started"
    exit "$status"
elif [ "$1" = kill ]; then
    # The shim knows a container that has ended by runc's words for it.
    if ! complaint=$("${runsc[@]}" "$@" 2>&1); then
        echo "${complaint/sandbox is not running/container not running}" >&2
        exit 1
    fi
else
    exec "${runsc[@]}" "$@"
fi
