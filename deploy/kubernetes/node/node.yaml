# A node listens on no port, so it has no probe. Hosts report on it, and it exits if it cannot start.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: node }
spec:
  serviceName: node
  replicas: 1
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: { matchLabels: { app: node } }
  template:
    metadata:
      labels: { app: node }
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
          labelSelector: { matchLabels: { app: node } }
      containers:
        - name: node
          image: pcx-node
          args: [node, --config, /etc/pcx/pcx.yaml]
          envFrom: [{ secretRef: { name: node } }]
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 4Gi } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/pcx }
            - { name: tmp, mountPath: /tmp }
            - { name: settings, mountPath: /etc/pcx }
            - { name: nats-ca, mountPath: /run/secrets/nats-ca }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: settings, configMap: { name: settings } }
        - { name: nats-ca, secret: { secretName: nats-ca } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 10Gi } } }
