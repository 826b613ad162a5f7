# Settings for every process. Connections and callers come from another file, by `pcx apply`.

listen: ":7400"
admin: ":7401"
metrics: ":7402"

tls:
  gateway: { cert: /run/secrets/tls-cert, key: /run/secrets/tls-key }
  admin: { cert: /run/secrets/tls-cert, key: /run/secrets/tls-key }

nats:
  servers: [tls://nats-1:4222, tls://nats-2:4222, tls://nats-3:4222]
  user: "${NATS_USER}"
  password: "${NATS_PASSWORD}"
  tls: { ca: /run/secrets/nats-ca }

firewall:
  users: { gateway: 10001 }
  # Every inside range that a connection, caller or module names under `private`. Restart the gateways after a change.
  private: []
