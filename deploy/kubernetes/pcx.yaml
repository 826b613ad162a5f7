# Settings for every process. Connections and callers come from another file, such as example/fleet.yaml, by
# `pcx apply`.

listen: ":7400"
admin: ":7401"
metrics: ":7402"

tls:
  gateway: { cert: /run/secrets/tls/tls.crt, key: /run/secrets/tls/tls.key }
  admin: { cert: /run/secrets/tls/tls.crt, key: /run/secrets/tls/tls.key }

nats:
  servers:
    - tls://nats-0.nats.pcx.svc.cluster.local:4222
    - tls://nats-1.nats.pcx.svc.cluster.local:4222
    - tls://nats-2.nats.pcx.svc.cluster.local:4222
  user: "${NATS_USER}"
  password: "${NATS_PASSWORD}"
  tls: { ca: /run/secrets/nats-ca/nats-ca.pem }
