#!/bin/bash
# node SCRIPT: runs a shell script as root on the node, outside any pod and with no input.
# Gives its output and status once it ends. Status 255 means that the node did not answer.
set -u
[ $# = 1 ] || { echo "usage: node 'SCRIPT'" >&2; exit 255; }

# The script travels through the shared folder, and the connection carries only its name.
job=$(mktemp -d "$(dirname "$0")/../share/jobs/XXXXXXXXXX") || exit 255
trap 'rm -rf "$job"' EXIT
printf '%s\n' "$1" >"$job/script"
exec 3<>/dev/tcp/@NODE_IP@/@HELPER_PORT@ || exit 255
echo "${job##*/}" >&3
read -r status <&3 || { echo "node: the node hung up" >&2; exit 255; }
cat "$job/out"
cat "$job/err" >&2
exit "$status"
