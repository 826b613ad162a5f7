apiVersion: apps/v1
kind: StatefulSet
metadata: { name: nats }
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: { matchLabels: { app: nats } }
  template:
    metadata:
      labels: { app: nats }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app: nats } }
      containers:
        - name: nats
          image: docker.io/library/nats:2.15.3-alpine
          command: [nats-server, --config, /etc/nats/server.conf]
          envFrom: [{ secretRef: { name: nats } }]
          # NATS reads each as a value in its own syntax, hence the inner quotes.
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NATS_NAME, value: '"$(POD)"' }
            - { name: NATS_ADVERTISE, value: '"$(POD).nats.pcx.svc.cluster.local:4222"' }
            - { name: NATS_DATA, value: '"/data"' }
            - { name: NATS_LISTEN, value: '"0.0.0.0:4222"' }
            # For the probes. No network policy opens it to a pod.
            - { name: NATS_MONITOR, value: '"0.0.0.0:8222"' }
            - { name: NATS_CLUSTER_LISTEN, value: '"0.0.0.0:6222"' }
            - name: NATS_ROUTES
              value: >-
                ["nats://nats-0.nats.pcx.svc.cluster.local:6222", "nats://nats-1.nats.pcx.svc.cluster.local:6222",
                "nats://nats-2.nats.pcx.svc.cluster.local:6222"]
            - { name: NATS_CA, value: '"/run/secrets/nats-ca/nats-ca.pem"' }
            - { name: NATS_CERT, value: '"/run/secrets/nats-tls/tls.crt"' }
            - { name: NATS_KEY, value: '"/run/secrets/nats-tls/tls.key"' }
          ports:
            - { name: client, containerPort: 4222 }
            - { name: cluster, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          # Ready once its streams have caught up, so that a rollout never has two servers behind.
          readinessProbe: { httpGet: { path: /healthz, port: monitor }, periodSeconds: 5, timeoutSeconds: 5 }
          startupProbe: { tcpSocket: { port: client }, periodSeconds: 2, failureThreshold: 300 }
          livenessProbe:
            {
              httpGet: { path: "/healthz?js-enabled-only=true", port: monitor },
              timeoutSeconds: 10,
              failureThreshold: 6,
            }
          resources: { requests: { cpu: 500m, memory: 1Gi }, limits: { memory: 2Gi } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/nats }
            - { name: nats-ca, mountPath: /run/secrets/nats-ca }
            - { name: nats-tls, mountPath: /run/secrets/nats-tls }
      volumes:
        - { name: config, configMap: { name: nats } }
        - { name: nats-ca, secret: { secretName: nats-ca } }
        - { name: nats-tls, secret: { secretName: nats-tls } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 20Gi } } }
---
apiVersion: v1
kind: Service
metadata: { name: nats }
spec:
  clusterIP: None
  # The servers must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: { app: nats }
  ports:
    - { name: client, port: 4222 }
    - { name: cluster, port: 6222 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: nats }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: nats } }
