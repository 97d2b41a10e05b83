rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each alert fires on its own cause, and only then
    interval: 1m
    input_series:
      - {series: 'postern_requests_total{instance="a",reason="request_denied"}', values: 0x9 1x40}
      - {series: 'postern_requests_total{instance="a",reason="rate_limited"}', values: 0+5x50}
      - {series: 'postern_requests_interrupted_total{instance="a",reason="address_refused"}', values: 0x50}
      - {series: 'postern_connections_refused_total{instance="a",reason="unsteered"}', values: 0x50}
      - {series: 'postern_dns_refused_total{instance="a"}', values: 0x50}
      - {series: 'postern_kernel_drops_total{instance="a",reason="egress_blocked"}', values: 0x19 3x30}
      - {series: 'postern_kernel_drops_total{instance="a",reason="ingress_blocked"}', values: 0+5x50}
      - {series: 'postern_tool_calls_total{instance="a",reason="tool_not_allowed"}', values: 0x50}
      - {series: 'postern_tool_findings_total{instance="a",kind="role_claim"}', values: 0x29 1x20}
      - {series: 'postern_lock_healthy{instance="a"}', values: 1x29 0x4 1x15}
      - {series: 'postern_lock_repairs_total{instance="a"}', values: 0x29 1x20}
      - {series: 'postern_audit_failing_logs{instance="a"}', values: 0x39 1x10}
      - {series: 'postern_runs{instance="a",state="held"}', values: 0x39 1x10}
      - {series: 'postern_config_loaded{instance="a"}', values: 1x39 0x10}
      - {series: 'postern_build_info{instance="b",job="postern"}', values: 1x39}
      - {series: 'up{instance="b",job="postern"}', values: 1x39 0x10}
      - {series: 'up{instance="c",job="other"}', values: 0x50}
    promql_expr_test:
      - {eval_time: 8m, expr: 'ALERTS', exp_samples: []}
      - eval_time: 11m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="PosternRunOutsideScope"}', value: 1}]
      - {eval_time: 18m, expr: 'ALERTS', exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples: [{labels: '{alertname="PosternRunOutsideScope"}', value: 1}]
      - eval_time: 32m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PosternLockUnhealthy"}', value: 1}
          - {labels: '{alertname="PosternLockRepaired"}', value: 1}
          - {labels: '{alertname="PosternSuspectToolResult"}', value: 1}
      - eval_time: 48m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PosternAuditFailing"}', value: 1}
          - {labels: '{alertname="PosternRunHeld"}', value: 1}
          - {labels: '{alertname="PosternConfigNotLoaded"}', value: 1}
          - {labels: '{alertname="PosternDown"}', value: 1}
  - name: a pod with no usable policy fires an alert, and a new or unclaimed pod does not
    interval: 1m
    input_series:
      - {series: 'postern_pods{instance="a",state="cut_off"}', values: 0 1 0x8 1x30}
      - {series: 'postern_pods{instance="a",state="stale_policy"}', values: 0x9 1x30}
      - {series: 'postern_pods{instance="a",state="unclaimed"}', values: 3x40}
      - {series: 'postern_pods{instance="a",state="unprotected"}', values: 3x10200}
      - {series: 'postern_approval_webhook_failures_total{instance="a"}', values: 0x19 1x20}
      - {series: 'postern_invalid_ceilings{instance="a"}', values: 0x19 1x20}
    promql_expr_test:
      - {eval_time: 8m, expr: *firing, exp_samples: []}
      - eval_time: 14m
        expr: *firing
        exp_samples: [{labels: '{alertname="PosternPodReachesNothing"}', value: 1}]
      - eval_time: 28m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PosternPodReachesNothing"}', value: 1}
          - {labels: '{alertname="PosternPolicyStale"}', value: 1}
          - {labels: '{alertname="PosternCeilingInvalid"}', value: 1}
          - {labels: '{alertname="PosternApprovalWebhookFailing"}', value: 1}
      - eval_time: 169h
        expr: *firing
        exp_samples: [{labels: '{alertname="PosternPodsUnprotected"}', value: 1}]
  - name: logs that cannot leave the node fire an alert, and a short outage does not
    interval: 1m
    input_series:
      - {series: 'postern_audit_export_delay_seconds{instance="a",destination="archive"}', values: 20 80 140 20x6 80+60x20}
      - {series: 'postern_audit_export_failures_total{instance="a",destination="archive"}', values: 0 1 2 2x6 3+1x20}
      - {series: 'postern_audit_export_delay_seconds{instance="a",destination="otlp"}', values: 0+60x70}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples: [{labels: '{alertname="PosternAuditBacklog"}', value: 1}]
      - eval_time: 65m
        expr: ALERTS
        exp_samples:
          - {labels: 'ALERTS{alertname="PosternAuditBacklog",alertstate="firing",destination="otlp",instance="a",severity="critical"}', value: 1}
