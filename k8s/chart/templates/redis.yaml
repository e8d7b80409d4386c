{{- if and .Values.detector.enabled .Values.redis.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "fedwarden.metadata" "redis" | nindent 2 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fedwarden.metadata" "redis" | nindent 2 }}
spec:
  serviceName: redis
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis, app.kubernetes.io/part-of: fedwarden}
    spec:
      {{- include "fedwarden.pod" (list . 999) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.images.redis }}
          command: [redis-server]
          args: [--dir, /data, --appendonly, "yes", --appendfsync, always,
                 --maxmemory, {{ quote .Values.redis.maxmemory }}, --maxmemory-policy, noeviction,
                 --requirepass, $(REDISCLI_AUTH),
                 --port, "0", --tls-port, "6379", --tls-auth-clients, "no",
                 --tls-cert-file, /tls/tls.crt, --tls-key-file, /tls/tls.key]
          ports:
            - {name: redis, containerPort: 6379}
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          livenessProbe:
            tcpSocket: {port: redis}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec:
              command: [redis-cli, --tls, --cacert, /tls/ca.crt, -e, ping]
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.redis.resources }}
          {{- include "fedwarden.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: redis-tls, defaultMode: 0440}
  {{- include "fedwarden.claim" (list "data" .Values.redis) | nindent 2 }}
---
{{ include "fedwarden.policy" "redis" }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: reputation}
      ports:
        - port: 6379
{{- end }}
