# Each node is a workload of its own, so that it holds no other's password.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../node]
nameSuffix: "-2"
labels: [{ pairs: { node: node-2 }, includeSelectors: true }]
patches:
  - target: { kind: StatefulSet }
    patch: |
      - { op: replace, path: /spec/template/spec/containers/0/envFrom/0/secretRef/name, value: node-2 }
