{{/* What the workloads share. */}}

{{- define "fedwarden.metadata" -}}
name: {{ . }}
labels: {app.kubernetes.io/part-of: fedwarden}
{{- end }}

{{/* A service's pods, which are replaced when the settings change. Takes the root and the name. */}}
{{- define "fedwarden.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  app.kubernetes.io/name: {{ last . }}
  app.kubernetes.io/part-of: fedwarden
annotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9464"
  fedwarden/settings: {{ list $values.settings $values.files | toJson | sha256sum | quote }}
{{- end }}

{{/* Takes the root and the user's id. */}}
{{- define "fedwarden.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fedwarden.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A service's container, up to the variables that all have. Takes the name and the port. */}}
{{- define "fedwarden.server" -}}
{{- $prefix := printf "FEDWARDEN_%s__" (upper (first .)) -}}
name: {{ first . }}
args: [serve, {{ first . }}]
ports:
  - {name: grpc, containerPort: {{ last . }} }
  - {name: health, containerPort: 50060}
  - {name: metrics, containerPort: 9464}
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
{{ include "fedwarden.confined" . }}
env:
  - {name: FEDWARDEN_CONFIG, value: /etc/fedwarden/fedwarden.toml}
  - {name: {{ $prefix }}LISTEN, value: "0.0.0.0:{{ last . }}"}
  - {name: {{ $prefix }}HEALTH_LISTEN, value: "0.0.0.0:50060"}
  - {name: {{ $prefix }}METRICS_LISTEN, value: "0.0.0.0:9464"}
  - {name: {{ $prefix }}TLS__CA, value: /tls/ca.crt}
  - {name: {{ $prefix }}TLS__CERT, value: /tls/tls.crt}
  - {name: {{ $prefix }}TLS__KEY, value: /tls/tls.key}
{{- end }}

{{- define "fedwarden.webhook" -}}
- name: FEDWARDEN_WEBHOOK__URL
  valueFrom:
    secretKeyRef: {name: webhook, key: url, optional: true}
- name: FEDWARDEN_WEBHOOK__SECRET
  valueFrom:
    secretKeyRef: {name: webhook, key: secret, optional: true}
{{- end }}

{{- define "fedwarden.volumes" -}}
- name: settings
  configMap: {name: settings}
- name: tls
  secret: {secretName: {{ . }}-tls, defaultMode: 0440}
{{- end }}

{{- define "fedwarden.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {app.kubernetes.io/name: {{ . }} }
{{- end }}

{{/* Takes the volume's name and the values with its storage. */}}
{{- define "fedwarden.claim" -}}
volumeClaimTemplates:
  - metadata: {{- include "fedwarden.metadata" (first .) | nindent 6 }}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with (last .).storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote (last .).storage }} }
{{- end }}

{{/* The headless Service and the disruption budget of replicas. Takes the name and the port. */}}
{{- define "fedwarden.replicated" -}}
apiVersion: v1
kind: Service
metadata: {{- include "fedwarden.metadata" (first .) | nindent 2 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: {{ first . }} }
  ports:
    - {name: grpc, port: {{ last . }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fedwarden.metadata" (first .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: {{ first . }} }
{{- end }}

{{/* A network policy, up to its list of who may connect. */}}
{{- define "fedwarden.policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fedwarden.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ . }} }
  policyTypes: [Ingress]
{{- end }}
