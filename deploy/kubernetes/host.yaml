apiVersion: apps/v1
kind: StatefulSet
metadata: { name: host }
spec:
  serviceName: host
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: { matchLabels: { app: host } }
  template:
    metadata:
      labels: { app: host }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "7402" }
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
          labelSelector: { matchLabels: { app: host } }
      containers:
        - name: host
          image: pcx
          args: [host, --config, /etc/pcx/pcx.yaml, --key, /run/secrets/key/key]
          envFrom: [{ secretRef: { name: host } }]
          ports:
            - { name: admin, containerPort: 7401 }
            - { name: metrics, containerPort: 7402 }
          # It listens only once it has caught up.
          startupProbe:
            { httpGet: { path: /healthz, port: admin, scheme: HTTPS }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe:
            { httpGet: { path: /readyz, port: admin, scheme: HTTPS }, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe:
            { httpGet: { path: /healthz, port: admin, scheme: HTTPS }, timeoutSeconds: 10, failureThreshold: 6 }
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
apiVersion: v1
kind: Service
metadata: { name: host }
spec:
  selector: { app: host }
  ports: [{ name: admin, port: 7401, targetPort: admin }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: host }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: host } }
