# These stand in for `pcx firewall`, and hold only where the cluster's network plugin enforces them.

# Nothing comes in or goes out unless it is named below. Every pod may ask the cluster's DNS, and reach NATS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: all }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
          podSelector: { matchExpressions: [{ key: k8s-app, operator: In, values: [kube-dns, node-local-dns] }] }
        # A node-local cache runs on the node's network, where no pod selector matches it. It answers at a link-local
        # address or at the DNS Service's own, which differs between clusters. These are the ranges that hold them.
        - ipBlock: { cidr: 169.254.0.0/16 }
        - ipBlock: { cidr: 10.0.0.0/8 }
        - ipBlock: { cidr: 172.16.0.0/12 }
        - ipBlock: { cidr: 192.168.0.0/16 }
        - ipBlock: { cidr: 100.64.0.0/10 }
        - ipBlock: { cidr: 34.118.224.0/20 } # GKE's default for Services
        - ipBlock: { cidr: "fc00::/7" }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to: [{ podSelector: { matchLabels: { app: nats } } }]
      ports: [{ port: 4222 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: nats }
spec:
  podSelector: { matchLabels: { app: nats } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ podSelector: {} }]
      ports: [{ port: 4222 }]
    - from: [{ podSelector: { matchLabels: { app: nats } } }]
      ports: [{ port: 6222 }]
  egress:
    - to: [{ podSelector: { matchLabels: { app: nats } } }]
      ports: [{ port: 6222 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: host }
spec:
  podSelector: { matchLabels: { app: host } }
  policyTypes: [Ingress]
  ingress:
    - from: [{ namespaceSelector: { matchLabels: { pcx-caller: "true" } } }]
      ports: [{ port: 7401 }]
    - from: [{ namespaceSelector: { matchLabels: { pcx-monitor: "true" } } }]
      ports: [{ port: 7402 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: node }
spec:
  podSelector: { matchLabels: { app: node } }
  policyTypes: [Egress]
  egress:
    - to: [{ podSelector: { matchLabels: { app: gateway } } }]
      ports: [{ port: 7400 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: gateway }
spec:
  podSelector: { matchLabels: { app: gateway } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector: { matchLabels: { pcx-caller: "true" } }
        - podSelector: { matchLabels: { app: node } }
      ports: [{ port: 7400 }]
    - from: [{ namespaceSelector: { matchLabels: { pcx-monitor: "true" } } }]
      ports: [{ port: 7402 }]
  egress:
    # Public addresses. Add a rule for each `private` range that is in use.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except:
              - 0.0.0.0/8
              - 10.0.0.0/8
              - 100.64.0.0/10
              - 127.0.0.0/8
              - 168.63.129.16/32
              - 169.254.0.0/16
              - 172.16.0.0/12
              - 192.0.0.0/24
              - 192.0.2.0/24
              - 192.88.99.0/24
              - 192.168.0.0/16
              - 198.18.0.0/15
              - 198.51.100.0/24
              - 203.0.113.0/24
              - 224.0.0.0/3
        - ipBlock:
            cidr: 2000::/3
            except: [2001::/23, 2001:db8::/32, 2002::/16, 3fff::/20]
