apiVersion: v1
kind: ConfigMap
metadata: {{- include "fedwarden.metadata" "settings" | nindent 2 }}
data: {{- merge (dict "fedwarden.toml" .Values.settings) .Values.files | toYaml | nindent 2 }}
---
# This selects all our pods, so they refuse whatever no policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fedwarden.metadata" "metrics" | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: fedwarden}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {fedwarden/metrics: allowed}
      ports:
        - port: 9464
