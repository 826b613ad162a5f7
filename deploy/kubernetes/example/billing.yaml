apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: { pcx-caller: "true", pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: billing, namespace: shop }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: billing, namespace: shop }
spec:
  selector: { matchLabels: { app: billing } }
  template:
    metadata: { labels: { app: billing } }
    spec:
      serviceAccountName: billing
      # The usual token is for the API server, and pcx refuses it.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: billing
          image: registry.example.com/billing
          env:
            - { name: GATEWAY, value: "https://gateway.pcx:7400" }
            - { name: PCX_URL, value: "https://host.pcx:7401" }
            - { name: PCX_TOKEN_FILE, value: /run/secrets/pcx/token }
            - { name: NODE_EXTRA_CA_CERTS, value: /run/secrets/pcx/pcx-ca.pem }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: pcx, mountPath: /run/secrets/pcx }]
      volumes:
        - name: pcx
          projected:
            sources:
              - serviceAccountToken: { audience: pcx, expirationSeconds: 3600, path: token }
              - configMap: { name: pcx-ca }
