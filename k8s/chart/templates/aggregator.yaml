{{- $aggregator := .Values.aggregator }}
{{- $disk := dict "requests" (dict "ephemeral-storage" "1Gi") }}
{{- if not (or .Values.detector.enabled (and $aggregator.enabled $aggregator.detector)) }}
{{- fail "Without a detector, set aggregator.enabled=true and aggregator.detector=HOST:PORT." }}
{{- end }}
{{- if $aggregator.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "fedwarden.metadata" "aggregator" | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: aggregator}
  ports:
    - {name: grpc, port: 50050}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fedwarden.metadata" "aggregator-public" | nindent 2 }}
  {{- with $aggregator.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $aggregator.serviceType }}
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: aggregator}
  ports:
    - {name: grpc, port: 50050}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fedwarden.metadata" "aggregator" | nindent 2 }}
spec:
  serviceName: aggregator
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: aggregator}
  template:
    metadata: {{- include "fedwarden.podMetadata" (list . "aggregator") | nindent 6 }}
    spec:
      {{- include "fedwarden.pod" (list . 10001) | nindent 6 }}
      {{- if not $aggregator.study }}
      initContainers:
        - name: initial-model
          image: {{ quote .Values.images.full }}
          command: [sh, -c, test -e initial.safetensors || fedwarden export --initial initial.safetensors]
          env:
            - {name: FEDWARDEN_CONFIG, value: /etc/fedwarden/fedwarden.toml}
          resources: {{ toJson $aggregator.resources }}
          {{- include "fedwarden.confined" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: state, mountPath: /var/lib/fedwarden}
            - {name: scratch, mountPath: /tmp}
      {{- end }}
      containers:
        - image: {{ quote .Values.images.slim }}
          {{- include "fedwarden.server" (list "aggregator" 50050) | nindent 10 }}
            - {name: FEDWARDEN_AGGREGATOR__DETECTOR, value: {{ $aggregator.detector | default "detector:50051" | quote }} }
            - {name: FEDWARDEN_AGGREGATOR__STATE_DIR, value: /var/lib/fedwarden/state}
            - {name: FEDWARDEN_AGGREGATOR__ENROLMENT__DIR, value: /var/lib/fedwarden/sites}
            {{- if not $aggregator.study }}
            - {name: FEDWARDEN_AGGREGATOR__INITIAL_MODEL, value: /var/lib/fedwarden/initial.safetensors}
            {{- end }}
            {{- include "fedwarden.webhook" . | nindent 12 }}
          resources: {{ merge $disk $aggregator.resources | toJson }}
          volumeMounts:
            - {name: settings, mountPath: /etc/fedwarden, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: state, mountPath: /var/lib/fedwarden}
            - {name: scratch, mountPath: /tmp}
      volumes:
        {{- include "fedwarden.volumes" "aggregator" | nindent 8 }}
        - name: data
          secret: {secretName: federation-data, defaultMode: 0440, optional: true}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
  {{- include "fedwarden.claim" (list "state" $aggregator) | nindent 2 }}
---
{{ include "fedwarden.policy" "aggregator" }}
  ingress:
    - ports:
        - port: 50050
{{- end }}
