# A whole mesh, for Kubernetes 1.30 or later. docs/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pcx
resources: [namespace.yaml, ../nats, nats.yaml, host.yaml, gateway.yaml, node-1, node-2, network-policies.yaml]
configMapGenerator:
  - name: settings
    files: [pcx.yaml]
images:
  - { name: pcx, newName: registry.example.com/pcx, newTag: 0.1.0 }
  - { name: pcx-node, newName: registry.example.com/pcx-node, newTag: 0.1.0 }
