# A whole mesh on one machine. docs/deploying.md has the steps.
name: pcx

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 45s

x-nats: &nats
  <<: *confined
  image: docker.io/library/nats:2.15.3-alpine
  command: [nats-server, --config, /etc/nats/server.conf]
  env_file: secrets/nats.env
  secrets: [nats-ca, nats-cert, nats-key]
  healthcheck:
    test: [CMD, wget, -q, --spider, "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 60s

# NATS reads each as a value in its own syntax, hence the inner quotes.
x-nats-environment: &nats-environment
  NATS_DATA: '"/data"'
  NATS_LISTEN: '"0.0.0.0:4222"'
  NATS_MONITOR: '"127.0.0.1:8222"'
  NATS_CLUSTER_LISTEN: '"0.0.0.0:6222"'
  NATS_ROUTES: '["nats://nats-1:6222", "nats://nats-2:6222", "nats://nats-3:6222"]'
  NATS_CA: '"/run/secrets/nats-ca"'
  NATS_CERT: '"/run/secrets/nats-cert"'
  NATS_KEY: '"/run/secrets/nats-key"'

x-pcx: &pcx
  <<: *confined
  build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
  configs: [{ source: settings, target: /etc/pcx/pcx.yaml }]
  secrets: [nats-ca, key, tls-cert, tls-key]
  tmpfs: [/tmp]
  ulimits: { nofile: 131072 }
  # The firewall holds addresses, so these must not change, and must be known while a server is down.
  extra_hosts: ["nats-1:172.30.74.11", "nats-2:172.30.74.12", "nats-3:172.30.74.13"]
  depends_on:
    nats-1: { condition: service_healthy }
    nats-2: { condition: service_healthy }
    nats-3: { condition: service_healthy }

# It asks its own container, so it does not check the certificate, which need not name loopback.
x-probe: &probe >-
  https.get(process.argv[1], { rejectUnauthorized: false }, ({ statusCode }) => process.exit(statusCode === 200 ? 0 : 1))

x-host: &host
  <<: *pcx
  command: [host, --config, /etc/pcx/pcx.yaml, --key, /run/secrets/key]
  env_file: secrets/host.env
  # A port can be published only from a network that has a way out.
  networks: [mesh, admin]
  healthcheck:
    test: [CMD, node, -e, *probe, "https://127.0.0.1:7401/readyz"]
    interval: 10s
    start_period: 60s

x-gateway: &gateway
  <<: *pcx
  # Root only until the rules are loaded.
  user: "0"
  cap_add: [NET_ADMIN, SETGID, SETPCAP, SETUID]
  entrypoint: [behind-firewall]
  working_dir: /
  command: [gateway, --config, /etc/pcx/pcx.yaml, --key, /run/secrets/key, --data, /var/lib/pcx/.pcx]
  env_file: secrets/gateway.env
  tmpfs: [/tmp, /run/pcx-firewall]
  networks: [mesh, outside]
  healthcheck:
    test: [CMD, node, -e, *probe, "https://127.0.0.1:7400/readyz"]
    interval: 10s
    start_period: 60s

x-node: &node
  <<: *pcx
  build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: node }
  command: [node, --config, /etc/pcx/pcx.yaml]
  secrets: [nats-ca]
  # Modules load their native code from here.
  tmpfs: ["/tmp:exec"]
  networks: [mesh]

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: '"nats-1"', NATS_ADVERTISE: '"nats-1:4222"' }
    volumes: ["../nats:/etc/nats:ro", "nats-1:/data"]
    networks: { mesh: { ipv4_address: 172.30.74.11 } }
  nats-2:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: '"nats-2"', NATS_ADVERTISE: '"nats-2:4222"' }
    volumes: ["../nats:/etc/nats:ro", "nats-2:/data"]
    networks: { mesh: { ipv4_address: 172.30.74.12 } }
  nats-3:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: '"nats-3"', NATS_ADVERTISE: '"nats-3:4222"' }
    volumes: ["../nats:/etc/nats:ro", "nats-3:/data"]
    networks: { mesh: { ipv4_address: 172.30.74.13 } }

  host-1: { <<: *host, hostname: host-1, ports: ["127.0.0.1:7401:7401"], volumes: ["host-1:/var/lib/pcx"] }
  host-2: { <<: *host, hostname: host-2, ports: ["127.0.0.1:7411:7401"], volumes: ["host-2:/var/lib/pcx"] }
  gateway-1: { <<: *gateway, hostname: gateway-1, ports: ["127.0.0.1:7400:7400"], volumes: ["gateway-1:/var/lib/pcx"] }
  gateway-2: { <<: *gateway, hostname: gateway-2, ports: ["127.0.0.1:7410:7400"], volumes: ["gateway-2:/var/lib/pcx"] }
  node-1: { <<: *node, env_file: secrets/node-1.env, volumes: ["node-1:/var/lib/pcx"] }
  node-2: { <<: *node, env_file: secrets/node-2.env, volumes: ["node-2:/var/lib/pcx"] }

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: docker.io/prom/prometheus:v3.5.0
    volumes: ["../monitoring:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    networks: [mesh, admin]

networks:
  mesh:
    internal: true
    ipam: { config: [{ subnet: 172.30.74.0/24, ip_range: 172.30.74.128/25 }] }
  admin:
    driver_opts: { com.docker.network.bridge.enable_ip_masquerade: "false" }
  outside: {}

configs:
  settings: { file: pcx.yaml }

secrets:
  key: { file: secrets/key }
  nats-ca: { file: secrets/nats-ca.pem }
  nats-cert: { file: secrets/nats.pem }
  nats-key: { file: secrets/nats.key }
  tls-cert: { file: secrets/tls.pem }
  tls-key: { file: secrets/tls.key }

volumes:
  nats-1:
  nats-2:
  nats-3:
  host-1:
  host-2:
  gateway-1:
  gateway-2:
  node-1:
  node-2:
  prometheus:
