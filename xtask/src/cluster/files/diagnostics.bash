# Runs in the cluster's namespace, in its `run` folder. Any part of the cluster may be dead.
show() {
    echo "--- $*"
    timeout 30 "$@" 2>&1 | tail -n 60 | cut -c 1-400
}

tail -n 8 ./*.log share/*.log | cut -c 1-300
show node 'uptime; free -m; dmesg | tail -n 15'
timeout 30 kubectl get --raw /readyz >/dev/null || exit
show kubectl get nodes
show kubectl get pods --all-namespaces -o wide
show kubectl get events --all-namespaces --sort-by=.lastTimestamp
timeout 30 kubectl get pods --all-namespaces --no-headers | while read -r namespace pod _; do
    show kubectl logs --namespace "$namespace" "$pod" --all-containers --prefix --ignore-errors --tail=40
done
