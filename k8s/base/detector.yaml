# Headless, so that a caller sees every ready replica and spreads its calls over them.
apiVersion: v1
kind: Service
metadata:
  name: detector
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: detector}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: detector
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: detector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: detector}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: detector}
      containers:
        - name: detector
          image: fedwarden:local
          args: [serve, detector]
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50060}
            - {name: metrics, containerPort: 9464}
          env:
            - {name: FEDWARDEN_CONFIG, value: /etc/fedwarden/fedwarden.toml}
            - {name: FEDWARDEN_DETECTOR__LISTEN, value: "0.0.0.0:50051"}
            - {name: FEDWARDEN_DETECTOR__HEALTH_LISTEN, value: "0.0.0.0:50060"}
            - {name: FEDWARDEN_DETECTOR__METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: FEDWARDEN_DETECTOR__TLS__CA, value: /tls/ca.crt}
            - {name: FEDWARDEN_DETECTOR__TLS__CERT, value: /tls/tls.crt}
            - {name: FEDWARDEN_DETECTOR__TLS__KEY, value: /tls/tls.key}
            - {name: FEDWARDEN_DETECTOR__REPUTATION, value: "reputation:50052"}
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          startupProbe:
            grpc: {port: 50060, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            grpc: {port: 50060, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 50060}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # Callers look the name up when this replica hangs up. By then DNS has dropped it.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 10Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: sealing-key, mountPath: /sealing, readOnly: true}
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: settings}
        - name: tls
          secret: {secretName: detector-tls, defaultMode: 0440}
        - name: data
          secret: {secretName: federation-data, defaultMode: 0440, optional: true}
        # For secure aggregation. No other pod may mount it.
        - name: sealing-key
          secret: {secretName: sealing-key, defaultMode: 0440, optional: true}
        # A round's updates lie here during its review, on the node's disk that is requested above.
        - name: spool
          emptyDir: {sizeLimit: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: detector
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: detector}
