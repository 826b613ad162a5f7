# Lets anyone who reaches the API server read the public keys of service accounts' tokens, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: pcx-issuer-discovery }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:service-account-issuer-discovery" }
subjects: [{ apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:unauthenticated" }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: gateway-to-issuer, namespace: pcx }
spec:
  podSelector: { matchLabels: { app: gateway } }
  policyTypes: [Egress]
  egress:
    # Replace these with what `kubectl get endpointslice kubernetes` shows.
    - to: [{ ipBlock: { cidr: 192.0.2.1/32 } }]
      ports: [{ port: 6443 }]
