# For `pcx apply -c`. Add your connections, and yourself as an admin.

issuers:
  # The url is the issuer in `kubectl get --raw /.well-known/openid-configuration`.
  cluster: { url: https://oidc.cluster.example, audience: pcx }

callers:
  billing:
    identities:
      - { issuer: cluster, subject: "system:serviceaccount:shop:billing" }
    hosts: [api.stripe.com]
