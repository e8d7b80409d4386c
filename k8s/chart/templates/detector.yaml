{{- $detector := .Values.detector }}
{{- if $detector.enabled }}
{{- $autoscaled := gt (int $detector.maxReplicas) (int $detector.replicas) }}
{{- $disk := dict "requests" (dict "ephemeral-storage" $detector.spool) }}
{{- include "fedwarden.replicated" (list "detector" 50051) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fedwarden.metadata" "detector" | nindent 2 }}
spec:
  {{- if not $autoscaled }}
  replicas: {{ $detector.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: detector}
  template:
    metadata: {{- include "fedwarden.podMetadata" (list . "detector") | nindent 6 }}
    spec:
      {{- include "fedwarden.pod" (list . 10001) | nindent 6 }}
      {{- include "fedwarden.spread" "detector" | nindent 6 }}
      containers:
        - image: {{ quote .Values.images.full }}
          {{- include "fedwarden.server" (list "detector" 50051) | nindent 10 }}
            - {name: FEDWARDEN_DETECTOR__REPUTATION, value: "reputation:50052"}
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{ merge $disk $detector.resources | toJson }}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: sealing-key, mountPath: /sealing, readOnly: true}
            - {name: spool, mountPath: /tmp}
      volumes:
        {{- include "fedwarden.volumes" "detector" | nindent 8 }}
        - name: data
          secret: {secretName: federation-data, defaultMode: 0440, optional: true}
        - name: sealing-key
          secret: {secretName: sealing-key, defaultMode: 0440, optional: true}
        - name: spool
          emptyDir: {sizeLimit: {{ quote $detector.spool }} }
---
{{ include "fedwarden.policy" "detector" }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: aggregator}
        - namespaceSelector:
            matchLabels: {fedwarden/detector: allowed}
      ports:
        - port: 50051
{{- if $detector.serviceType }}
    # An aggregator in another cluster dials from anywhere. Its certificate decides who gets in.
    - ports:
        - port: 50051
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fedwarden.metadata" "detector-public" | nindent 2 }}
  {{- with $detector.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $detector.serviceType }}
  selector: {app.kubernetes.io/name: detector}
  ports:
    - {name: grpc, port: 50051}
{{- end }}
{{- if $autoscaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "fedwarden.metadata" "detector" | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: detector}
  minReplicas: {{ $detector.replicas }}
  maxReplicas: {{ $detector.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 1800}
{{- end }}
{{- end }}
