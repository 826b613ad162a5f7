# docs/operations.md says what each means, and what to do.
groups:
  - name: pcx
    rules:
      - alert: PcxProcessDown
        expr: up{job=~"pcx.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not answer Prometheus" }
      - alert: PcxNoGateway
        expr: absent(pcx_gateway_open_requests)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No gateway answers Prometheus" }
      - alert: PcxNoHost
        expr: absent(pcx_host_open_calls)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No host answers Prometheus" }
      - alert: PcxProcessSilent
        expr: max by (tier) (pcx_fleet_processes{status="silent"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A {{ $labels.tier }} has stopped reporting to the fleet" }
      - alert: PcxReplicaStale
        expr: pcx_replica_stale_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot check for changes, so a revocation does not reach it" }
      - alert: PcxReplicaNearMaxStale
        expr: pcx_replica_stale_seconds > 20 * 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          { summary: "{{ $labels.instance }} will refuse every request once it has been cut off for 24 hours" }
      - alert: PcxOutboxFilling
        expr: pcx_outbox_bytes > 128 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Log records are piling up on {{ $labels.instance }}" }
      - alert: PcxRecordsDropped
        expr: delta(pcx_outbox_dropped_records[10m]) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is dropping log records" }
      - alert: PcxExportLagging
        expr: max by (workspace, export, log) (pcx_export_lag_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The {{ $labels.log }} log of export {{ $labels.export }} is over 5 minutes behind" }
      - alert: PcxExportGap
        expr: max by (workspace, export, log, cause) (delta(pcx_export_gaps[15m])) > 0
        labels: { severity: critical }
        annotations: { summary: "The {{ $labels.log }} log of export {{ $labels.export }} has lost records" }
      - alert: PcxOverloaded
        expr: |
          sum by (instance) (rate(pcx_gateway_requests_total{code="overloaded"}[5m])) > 0
          or sum by (instance) (rate(pcx_gateway_unidentified_requests_total{code="overloaded"}[5m])) > 0
          or sum by (instance) (rate(pcx_host_calls_total{code="overloaded"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is turning work away" }
      - alert: PcxProcessSaturated
        expr: max by (instance) (nodejs_eventloop_lag_p99_seconds{job=~"pcx.*"}) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is short of processor time" }
      - alert: PcxConnectionFailing
        expr: |
          sum by (workspace, connection) (rate(pcx_gateway_requests_total{connection!="", status="5xx"}[5m]))
            / sum by (workspace, connection) (rate(pcx_gateway_requests_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over a tenth of the requests on connection {{ $labels.connection }} fail" }
      - alert: PcxConnectionLimited
        expr: |
          sum by (workspace, connection) (rate(pcx_gateway_requests_total{connection!="", code="rate_limited"}[5m]))
            / sum by (workspace, connection) (rate(pcx_gateway_requests_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Over a tenth of the requests on connection {{ $labels.connection }} meet a limit" }
      - alert: PcxManyRefusals
        expr: sum by (workspace) (rate(pcx_gateway_requests_total{verdict="denied"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over one request a second is refused in workspace {{ $labels.workspace }}" }
      - alert: PcxManyBadTokens
        expr: sum(rate(pcx_gateway_unidentified_requests_total{code="unauthenticated"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over one request a second has no good token" }
      - alert: PcxCallsFailing
        expr: |
          sum(rate(pcx_host_calls_total{code=~"internal|unavailable|outcome_unknown"}[5m]))
            / sum(rate(pcx_host_calls_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over a twentieth of tool calls fail inside pcx or a module" }
      - alert: PcxRunsFailing
        expr: sum(increase(pcx_runs_total{status=~"failed|outcome_unknown"}[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: "A workflow run has failed" }
      - alert: PcxApprovalWaiting
        expr: max by (workspace) (pcx_approvals_oldest_seconds) > 4 * 3600
        labels: { severity: warning }
        annotations: { summary: "An approval in workspace {{ $labels.workspace }} has waited for over 4 hours" }
      - alert: PcxNoticesUndelivered
        expr: max(pcx_notices_oldest_seconds) > 15 * 60
        labels: { severity: warning }
        annotations: { summary: "A notice has not been delivered for 15 minutes" }
      - alert: PcxNoSandbox
        expr: max(pcx_fleet_nodes_without_sandbox) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A node has no working sandbox, and refuses modules" }
      - alert: PcxFirewallNotCurrent
        expr: |
          pcx_firewall_status{status=~"outdated|unverified"} == 1
          or (pcx_firewall_status{status="missing"} == 1
            and ignoring (status) max_over_time(pcx_firewall_status{status="current"}[7d]) == 1)
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The firewall rules of {{ $labels.instance }} are {{ $labels.status }}" }
      - alert: PcxFirewallDropping
        expr: delta(pcx_firewall_dropped_packets[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: "The firewall of {{ $labels.instance }} has stopped the {{ $labels.user }} user" }
      - alert: PcxFleetWarnings
        expr: max(pcx_fleet_warnings) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "pcx status shows warnings" }
      - alert: PcxSpansLost
        expr: sum by (instance) (rate(pcx_spans_total{outcome=~"dropped|rejected"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is losing spans" }
