groups:
  - name: postern
    rules:
      - alert: PosternRunOutsideScope
        expr: >-
          sum by (instance) (increase(postern_requests_total{reason=~"host_not_allowed|port_not_allowed|above_ceiling|request_not_allowed|request_denied|repository_not_allowed|ref_not_allowed|operation_not_allowed|credential_out_of_bounds|wrong_host"}[5m]))
          + sum by (instance) (increase(postern_requests_interrupted_total{reason="address_refused"}[5m]))
          + sum by (instance) (increase(postern_connections_refused_total{reason=~"host_not_allowed|port_not_allowed|above_ceiling|wrong_host|unsteered"}[5m]))
          + sum by (instance) (increase(postern_dns_refused_total[5m]))
          + sum by (instance) (increase(postern_kernel_drops_total{reason=~"datagram_blocked|socket_blocked|egress_blocked"}[5m]))
          + sum by (instance) (increase(postern_tool_calls_total{reason=~"tool_not_allowed|permission_lacking"}[5m]))
          > 0
        labels: {severity: warning}
        annotations:
          summary: A run on {{ $labels.instance }} reached outside its scope.
          description: It was refused. `postern audit show ID --refused` says what it tried.
      - alert: PosternSuspectToolResult
        expr: sum by (instance) (increase(postern_tool_findings_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A tool's result on {{ $labels.instance }} had text that seems aimed at the model.
          description: "`postern audit show ID --event finding` names the tool. See what the run did next."
      - alert: PosternLockUnhealthy
        expr: postern_lock_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The lock on {{ $labels.instance }} may not be enforcing.
          description: /readyz names the cause. Start no run on this node until it is mended.
      - alert: PosternLockRepaired
        expr: increase(postern_lock_repairs_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Something on {{ $labels.instance }} removed part of a run's lock.
          description: The run's log has a `lock` record. Find what removed the pin.
      - alert: PosternAuditFailing
        expr: postern_audit_failing_logs > 0 or increase(postern_audit_write_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: An audit log on {{ $labels.instance }} cannot be written.
          description: Requests are refused until there is room in the state folder, or audit.maxBytes is raised.
      - alert: PosternAuditBacklog
        expr: postern_audit_export_delay_seconds > 300 and increase(postern_audit_export_failures_total[10m]) > 0 or postern_audit_export_delay_seconds > 3600
        labels: {severity: critical}
        annotations:
          summary: Audit logs on {{ $labels.instance }} are not reaching their {{ $labels.destination }} destination.
          description: They wait on the node, and would be lost with it. The daemon's log gives the cause.
      - alert: PosternRunHeld
        expr: sum by (instance) (postern_runs{state=~"held|unreadable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A run on {{ $labels.instance }} is locked with no way out.
          description: "`postern runs` and the daemon's log say why."
      - alert: PosternPodReachesNothing
        expr: postern_pods{state="cut_off"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.instance }} reaches nothing, as it has no usable policy.
          description: "`postern kube pods -A` and the pod's Events say why."
      - alert: PosternPolicyStale
        expr: postern_pods{state="stale_policy"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.instance }} has an old version of its policy, as today's is invalid.
          description: "`kubectl get egresspolicies,egresscredentials -A` shows the mistake."
      - alert: PosternCeilingInvalid
        expr: max(postern_invalid_ceilings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A ClusterEgressPolicy has a mistake, and does not bound pods as it is written.
          description: "`kubectl get clusteregresspolicies` shows the mistake."
      - alert: PosternPodsUnprotected
        expr: postern_pods{state="unprotected"} > 0
        for: 7d
        labels: {severity: info}
        annotations:
          summary: Pods on {{ $labels.instance }} have been only observed for a week, and are not protected.
          description: "`postern kube preview` says what enforcing their namespace would do."
      - alert: PosternApprovalWebhookFailing
        expr: increase(postern_approval_webhook_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A call on {{ $labels.instance }} waited for a person, and the webhook could not be told.
          description: The daemon's log gives the cause.
      - alert: PosternConfigNotLoaded
        expr: postern_config_loaded == 0
        labels: {severity: warning}
        annotations:
          summary: Postern on {{ $labels.instance }} refused its new configuration, and enforces the old one.
          description: The daemon's log gives the cause.
      - alert: PosternDown
        expr: up == 0 and on (job, instance) last_over_time(postern_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Postern on {{ $labels.instance }} is down.
          description: Its runs are still locked, and reach nothing until it is back.
