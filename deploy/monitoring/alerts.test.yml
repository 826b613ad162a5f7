# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each fault fires its alert
    interval: 1m
    input_series:
      - { series: "pcx_gateway_open_requests", values: 0x40 }
      - { series: "pcx_host_open_calls", values: 0x40 }
      - { series: 'up{job="pcx-host", instance="a"}', values: 0x40 }
      - { series: 'pcx_fleet_processes{tier="node", status="silent"}', values: 1x40 }
      - { series: 'pcx_replica_stale_seconds{instance="a"}', values: 72000+60x40 }
      - { series: 'pcx_outbox_bytes{instance="a"}', values: 140e6x40 }
      - { series: 'pcx_outbox_dropped_records{instance="a"}', values: 0x35 9x5 }
      - { series: 'pcx_export_lag_seconds{instance="a", export="e", log="denied"}', values: 0+60x40 }
      - { series: 'pcx_export_lag_seconds{instance="b", export="e", log="denied"}', values: 0+60x40 }
      - { series: 'pcx_export_gaps{instance="a", export="e", log="audit", cause="rejected"}', values: 0x35 1x5 }
      - { series: 'pcx_gateway_requests_total{instance="a", code="overloaded"}', values: 0+1x40 }
      - { series: 'pcx_host_calls_total{instance="b", code="overloaded"}', values: 0+1x40 }
      - { series: 'pcx_gateway_unidentified_requests_total{instance="c", code="overloaded"}', values: 0+1x40 }
      - { series: 'nodejs_eventloop_lag_p99_seconds{job="pcx-gateway", instance="a"}', values: 0.6x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", connection="c", status="2xx"}', values: 0+100x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", connection="c", status="5xx"}', values: 0+20x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", connection="c", code="rate_limited"}', values: 0+20x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", verdict="denied"}', values: 0+70x40 }
      - { series: 'pcx_gateway_unidentified_requests_total{code="unauthenticated"}', values: 0+70x40 }
      - { series: 'pcx_host_calls_total{code="ok"}', values: 0+100x40 }
      - { series: 'pcx_host_calls_total{code="outcome_unknown"}', values: 0+10x40 }
      - { series: 'pcx_runs_total{status="failed"}', values: 0x35 1x5 }
      - { series: 'pcx_approvals_oldest_seconds{instance="a", workspace="w"}', values: 12060+60x40 }
      - { series: 'pcx_approvals_oldest_seconds{instance="b", workspace="w"}', values: 12060+60x40 }
      - { series: "pcx_notices_oldest_seconds", values: 0+60x40 }
      - { series: "pcx_fleet_nodes_without_sandbox", values: 1x40 }
      - { series: 'pcx_firewall_status{instance="a", status="missing"}', values: 0x5 1x35 }
      - { series: 'pcx_firewall_status{instance="a", status="current"}', values: 1x5 0x35 }
      - { series: 'pcx_firewall_status{instance="b", status="outdated"}', values: 1x40 }
      - { series: 'pcx_firewall_dropped_packets{instance="a", user="gateway"}', values: 0x35 2x5 }
      - { series: "pcx_fleet_warnings", values: 1x40 }
      - { series: 'pcx_spans_total{instance="a", outcome="dropped"}', values: 0+1x40 }
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="PcxProcessDown", job="pcx-host", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxProcessSilent", tier="node"}', value: 1 }
          - { labels: '{alertname="PcxReplicaStale", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxReplicaNearMaxStale", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxOutboxFilling", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxRecordsDropped", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxExportLagging", export="e", log="denied"}', value: 1 }
          - { labels: '{alertname="PcxExportGap", export="e", log="audit", cause="rejected"}', value: 1 }
          - { labels: '{alertname="PcxOverloaded", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxOverloaded", instance="b"}', value: 1 }
          - { labels: '{alertname="PcxOverloaded", instance="c"}', value: 1 }
          - { labels: '{alertname="PcxProcessSaturated", instance="a"}', value: 1 }
          - { labels: '{alertname="PcxConnectionFailing", workspace="w", connection="c"}', value: 1 }
          - { labels: '{alertname="PcxConnectionLimited", workspace="w", connection="c"}', value: 1 }
          - { labels: '{alertname="PcxManyRefusals", workspace="w"}', value: 1 }
          - { labels: '{alertname="PcxManyBadTokens"}', value: 1 }
          - { labels: '{alertname="PcxCallsFailing"}', value: 1 }
          - { labels: '{alertname="PcxRunsFailing"}', value: 1 }
          - { labels: '{alertname="PcxApprovalWaiting", workspace="w"}', value: 1 }
          - { labels: '{alertname="PcxNoticesUndelivered"}', value: 1 }
          - { labels: '{alertname="PcxNoSandbox"}', value: 1 }
          - { labels: '{alertname="PcxFirewallNotCurrent", instance="a", status="missing"}', value: 1 }
          - { labels: '{alertname="PcxFirewallNotCurrent", instance="b", status="outdated"}', value: 1 }
          - { labels: '{alertname="PcxFirewallDropping", instance="a", user="gateway"}', value: 1 }
          - { labels: '{alertname="PcxFleetWarnings"}', value: 1 }
          - { labels: '{alertname="PcxSpansLost", instance="a"}', value: 1 }

  - name: none fires below its threshold, for a passing fault, or for a firewall that was never loaded
    interval: 1m
    input_series:
      - { series: "pcx_gateway_open_requests", values: 0x40 }
      - { series: "pcx_host_open_calls", values: 0x40 }
      - { series: 'up{job="pcx-host", instance="a"}', values: 1x38 0 0 }
      - { series: 'pcx_fleet_processes{tier="node", status="silent"}', values: 0x40 }
      - { series: 'pcx_replica_stale_seconds{instance="a"}', values: 59x40 }
      - { series: 'pcx_outbox_bytes{instance="a"}', values: 130e6x40 }
      - { series: 'pcx_outbox_dropped_records{instance="a"}', values: 0x5 9x35 }
      - { series: 'pcx_export_lag_seconds{instance="a", export="e", log="denied"}', values: 290x40 }
      - { series: 'pcx_export_lag_seconds{instance="a", export="e", log="traffic"}', values: 0x37 9000x3 }
      - { series: 'pcx_export_gaps{instance="a", export="e", log="audit", cause="rejected"}', values: 0x5 1x35 }
      - { series: 'pcx_gateway_requests_total{instance="a", code="overloaded"}', values: 0x30 1x10 }
      - { series: 'pcx_host_calls_total{instance="b", code="overloaded"}', values: 0x40 }
      - { series: 'nodejs_eventloop_lag_p99_seconds{job="pcx-gateway", instance="a"}', values: 0.4x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", connection="c", status="2xx"}', values: 0+100x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", connection="c", status="5xx"}', values: 0+10x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", connection="c", code="rate_limited"}', values: 0+10x40 }
      - { series: 'pcx_gateway_requests_total{workspace="w", verdict="denied"}', values: 0+50x40 }
      - { series: 'pcx_gateway_unidentified_requests_total{code="unauthenticated"}', values: 0+50x40 }
      - { series: 'pcx_host_calls_total{code="ok"}', values: 0+100x40 }
      - { series: 'pcx_host_calls_total{code="denied"}', values: 0+10x40 }
      - { series: 'pcx_runs_total{status="failed"}', values: 0x5 1x35 }
      - { series: 'pcx_runs_total{status="cancelled"}', values: 0+1x40 }
      - { series: 'pcx_approvals_oldest_seconds{instance="a", workspace="w"}', values: 11940+60x40 }
      - { series: "pcx_notices_oldest_seconds", values: 0x26 0+60x14 }
      - { series: "pcx_fleet_nodes_without_sandbox", values: 0x40 }
      - { series: 'pcx_firewall_status{instance="a", status="missing"}', values: 1x40 }
      - { series: 'pcx_firewall_status{instance="a", status="current"}', values: 0x40 }
      - { series: 'pcx_firewall_status{instance="b", status="outdated"}', values: 0x40 }
      - { series: 'pcx_firewall_dropped_packets{instance="a", user="gateway"}', values: 2x35 0x5 }
      - { series: "pcx_fleet_warnings", values: 0x20 1x20 }
      - { series: 'pcx_spans_total{instance="a", outcome="exported"}', values: 0+1x40 }
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []

  - name: nothing is scraped
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 0x40 }
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="PcxNoGateway"}', value: 1 }
          - { labels: '{alertname="PcxNoHost"}', value: 1 }
