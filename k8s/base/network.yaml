# This selects all our pods, so they refuse whatever no policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: metrics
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
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: detector
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: detector}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: aggregator}
        - namespaceSelector:
            matchLabels: {fedwarden/detector: allowed}
      ports:
        - port: 50051
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reputation
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: reputation}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: detector}
      ports:
        - port: 50052
