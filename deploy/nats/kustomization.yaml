# Lets ../kubernetes use these same files.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: nats
    files: [server.conf, identities.conf]
