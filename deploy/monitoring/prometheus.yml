# For the Compose mesh. Elsewhere, keep job names that start with `pcx`: the alerts and the dashboard look for them.
global: { scrape_interval: 15s, evaluation_interval: 15s }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: pcx-gateway
    static_configs: [{ targets: ["gateway-1:7402", "gateway-2:7402"] }]
  - job_name: pcx-host
    static_configs: [{ targets: ["host-1:7402", "host-2:7402"] }]
