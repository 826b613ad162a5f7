# Only for a cluster whose issuer is its own API server. See docs/identity.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [public-keys.yaml]
