# The production overlay, with updates and checkpoints in your bucket, and their arithmetic on Ray.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedwarden
resources: [../production, ray.yaml]
configMapGenerator:
  - name: settings
    behavior: merge
    files: [fedwarden.toml]
  - name: ray
    literals:
      - RAY_AUTH_MODE=token
      - RAY_USE_TLS=1
      - RAY_TLS_CA_CERT=/ray-tls/ca.crt
      - RAY_TLS_SERVER_CERT=/ray-tls/tls.crt
      - RAY_TLS_SERVER_KEY=/ray-tls/tls.key
      - RAY_USAGE_STATS_ENABLED=0
      # Or else the head reports that reports are off.
      - RAY_USAGE_STATS_REPORT_URL=
      # Or else a node with a device that looks like a TPU asks Google's metadata address about it.
      - TPU_VISIBLE_CHIPS=
  # Without this file, the head asks the clouds' metadata addresses where it runs.
  - name: ray-home
    literals: ["ray_bootstrap_config.yaml={}"]
patches:
  - target: {kind: Deployment, name: detector}
    path: client.yaml
  - target: {kind: StatefulSet, name: aggregator}
    path: client.yaml
  - target: {kind: Deployment, name: ray-(head|worker)}
    path: node.yaml
  - target: {kind: Deployment, name: detector}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/envFrom/-, value: {secretRef: {name: storage-reader}}}
  - target: {kind: StatefulSet, name: aggregator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/envFrom/-, value: {secretRef: {name: storage}}}
images:
  - {name: fedwarden, newName: fedwarden-ray, newTag: local}
  - {name: fedwarden-slim, newName: fedwarden-ray, newTag: local}
labels:
  - pairs: {app.kubernetes.io/part-of: fedwarden}
    includeTemplates: true
