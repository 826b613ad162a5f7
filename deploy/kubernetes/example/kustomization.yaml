# A service that calls pcx as its service account, and so holds no pcx token. fleet.yaml declares it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [billing.yaml]
