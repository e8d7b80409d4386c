{{- if .Values.detector.enabled }}
{{- include "fedwarden.replicated" (list "reputation" 50052) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fedwarden.metadata" "reputation" | nindent 2 }}
spec:
  replicas: {{ .Values.reputation.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: reputation}
  template:
    metadata: {{- include "fedwarden.podMetadata" (list . "reputation") | nindent 6 }}
    spec:
      {{- include "fedwarden.pod" (list . 10001) | nindent 6 }}
      {{- include "fedwarden.spread" "reputation" | nindent 6 }}
      containers:
        - image: {{ quote .Values.images.slim }}
          {{- include "fedwarden.server" (list "reputation" 50052) | nindent 10 }}
            - name: FEDWARDEN_REPUTATION__REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
            {{- include "fedwarden.webhook" . | nindent 12 }}
            {{- if .Values.redis.enabled }}
            # The services' own authority signed this Redis's certificate.
            - {name: FEDWARDEN_REPUTATION__REDIS_CA, value: /tls/ca.crt}
            {{- if .Values.aggregator.study }}
            - {name: FEDWARDEN_REPUTATION__REDIS_URL, value: "rediss://redis:6379/0"}
            {{- end }}
            {{- end }}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.reputation.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        {{- include "fedwarden.volumes" "reputation" | nindent 8 }}
---
{{ include "fedwarden.policy" "reputation" }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: detector}
      ports:
        - port: 50052
{{- end }}
