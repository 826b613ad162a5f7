# One machine's settings, for whichever tiers it runs. Every user may read it, so it holds no secret.
# Connections and callers come from another file, by `pcx apply`.

listen: ":7400"
admin: ":7401"
metrics: ":7402"

tls:
  gateway: { cert: ./tls.pem, key: ./tls.key }
  admin: { cert: ./tls.pem, key: ./tls.key }

nats:
  servers: [tls://nats-1.example.com:4222, tls://nats-2.example.com:4222, tls://nats-3.example.com:4222]
  user: "${NATS_USER}"
  password: "${NATS_PASSWORD}"
  tls: { ca: ./nats-ca.pem }

firewall:
  users: { gateway: pcx-gateway, node: pcx-node }
  # Every inside range that a connection, caller or module names under `private`.
  private: []
  # Gateways on other machines, for modules that have a network grant.
  reach: { node: [] }
