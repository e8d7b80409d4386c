apiVersion: v1
kind: Service
metadata:
  name: aggregator
spec:
  # While the detector is down the aggregator is not ready, but it still takes updates and says
  # what it is waiting for.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: aggregator}
  ports:
    - {name: grpc, port: 50050}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: aggregator
spec:
  serviceName: aggregator
  # With the default, a pod that is not ready would hold up the change that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: aggregator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: aggregator}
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
      initContainers:
        # Runs the model's factory once, so that the aggregator needs neither torch nor the code.
        - name: initial-model
          image: fedwarden:local
          command: [sh, -c, test -e initial.safetensors || fedwarden export --initial initial.safetensors]
          env:
            - {name: FEDWARDEN_CONFIG, value: /etc/fedwarden/fedwarden.toml}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: state, mountPath: /var/lib/fedwarden}
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: aggregator
          image: fedwarden-slim:local
          args: [serve, aggregator]
          ports:
            - {name: grpc, containerPort: 50050}
            - {name: health, containerPort: 50060}
            - {name: metrics, containerPort: 9464}
          env:
            - {name: FEDWARDEN_CONFIG, value: /etc/fedwarden/fedwarden.toml}
            - {name: FEDWARDEN_AGGREGATOR__LISTEN, value: "0.0.0.0:50050"}
            - {name: FEDWARDEN_AGGREGATOR__HEALTH_LISTEN, value: "0.0.0.0:50060"}
            - {name: FEDWARDEN_AGGREGATOR__METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: FEDWARDEN_AGGREGATOR__TLS__CA, value: /tls/ca.crt}
            - {name: FEDWARDEN_AGGREGATOR__TLS__CERT, value: /tls/tls.crt}
            - {name: FEDWARDEN_AGGREGATOR__TLS__KEY, value: /tls/tls.key}
            - {name: FEDWARDEN_AGGREGATOR__DETECTOR, value: "detector:50051"}
            - {name: FEDWARDEN_AGGREGATOR__STATE_DIR, value: /var/lib/fedwarden/state}
            - {name: FEDWARDEN_AGGREGATOR__ENROLMENT__DIR, value: /var/lib/fedwarden/sites}
            - {name: FEDWARDEN_AGGREGATOR__INITIAL_MODEL, value: /var/lib/fedwarden/initial.safetensors}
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
          resources:
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: state, mountPath: /var/lib/fedwarden}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: settings}
        - name: tls
          secret: {secretName: aggregator-tls, defaultMode: 0440}
        - name: data
          secret: {secretName: federation-data, defaultMode: 0440, optional: true}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
# Workers dial from anywhere. Their certificates decide who gets in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aggregator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: aggregator}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 50050
