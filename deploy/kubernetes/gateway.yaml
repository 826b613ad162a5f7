apiVersion: apps/v1
kind: StatefulSet
metadata: { name: gateway }
spec:
  serviceName: gateway
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: { matchLabels: { app: gateway } }
  template:
    metadata:
      labels: { app: gateway }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "7402" }
    spec:
      serviceAccountName: gateway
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
          labelSelector: { matchLabels: { app: gateway } }
      containers:
        - name: gateway
          image: pcx
          args: [gateway, --config, /etc/pcx/pcx.yaml, --key, /run/secrets/key/key]
          envFrom: [{ secretRef: { name: gateway } }]
          ports:
            - { name: proxy, containerPort: 7400 }
            - { name: metrics, containerPort: 7402 }
          # It listens only once it has caught up.
          startupProbe:
            { httpGet: { path: /healthz, port: proxy, scheme: HTTPS }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe:
            { httpGet: { path: /readyz, port: proxy, scheme: HTTPS }, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe:
            { httpGet: { path: /healthz, port: proxy, scheme: HTTPS }, timeoutSeconds: 10, failureThreshold: 6 }
          # It goes on listening until the Service has stopped sending to it.
          lifecycle: { preStop: { sleep: { seconds: 5 } } }
          resources: { requests: { cpu: "1", memory: 512Mi }, limits: { memory: 1Gi } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/pcx }
            - { name: tmp, mountPath: /tmp }
            - { name: settings, mountPath: /etc/pcx }
            - { name: nats-ca, mountPath: /run/secrets/nats-ca }
            - { name: key, mountPath: /run/secrets/key }
            - { name: tls, mountPath: /run/secrets/tls }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: settings, configMap: { name: settings } }
        - { name: nats-ca, secret: { secretName: nats-ca } }
        - { name: key, secret: { secretName: key } }
        - { name: tls, secret: { secretName: tls } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 2Gi } } }
---
# For a secret manager or a cloud role to name. It has no rights in the cluster.
apiVersion: v1
kind: ServiceAccount
metadata: { name: gateway }
---
apiVersion: v1
kind: Service
metadata: { name: gateway }
spec:
  selector: { app: gateway }
  ports: [{ name: proxy, port: 7400, targetPort: proxy }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: gateway }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: gateway } }
