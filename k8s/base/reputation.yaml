# Headless, so that a caller sees every ready replica and spreads its calls over them.
apiVersion: v1
kind: Service
metadata:
  name: reputation
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: reputation}
  ports:
    - {name: grpc, port: 50052}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reputation
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: reputation}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reputation}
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
            matchLabels: {app.kubernetes.io/name: reputation}
      containers:
        - name: reputation
          image: fedwarden-slim:local
          args: [serve, reputation]
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: health, containerPort: 50060}
            - {name: metrics, containerPort: 9464}
          env:
            - {name: FEDWARDEN_CONFIG, value: /etc/fedwarden/fedwarden.toml}
            - {name: FEDWARDEN_REPUTATION__LISTEN, value: "0.0.0.0:50052"}
            - {name: FEDWARDEN_REPUTATION__HEALTH_LISTEN, value: "0.0.0.0:50060"}
            - {name: FEDWARDEN_REPUTATION__METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: FEDWARDEN_REPUTATION__TLS__CA, value: /tls/ca.crt}
            - {name: FEDWARDEN_REPUTATION__TLS__CERT, value: /tls/tls.crt}
            - {name: FEDWARDEN_REPUTATION__TLS__KEY, value: /tls/tls.key}
            - name: FEDWARDEN_REPUTATION__REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
            - name: FEDWARDEN_WEBHOOK__URL
              valueFrom:
                secretKeyRef: {name: webhook, key: url, optional: true}
            - name: FEDWARDEN_WEBHOOK__SECRET
              valueFrom:
                secretKeyRef: {name: webhook, key: secret, optional: true}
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
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: settings}
        - name: tls
          secret: {secretName: reputation-tls, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reputation
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: reputation}
