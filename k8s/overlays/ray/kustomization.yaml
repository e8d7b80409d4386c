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
      - RAY_USAGE_STATS_ENABLED=0
      # Or else the head reports that reports are off.
      - RAY_USAGE_STATS_REPORT_URL=
  # Without this file, the head asks the clouds' metadata addresses where it runs.
  - name: ray-home
    literals: ["ray_bootstrap_config.yaml={}"]
patches:
  - target: {kind: Deployment, name: detector}
    path: client.yaml
  - target: {kind: StatefulSet, name: aggregator}
    path: client.yaml
images:
  - {name: fedwarden, newName: fedwarden-ray, newTag: local}
  - {name: fedwarden-slim, newName: fedwarden-ray, newTag: local}
labels:
  - pairs: {app.kubernetes.io/part-of: fedwarden}
    includeTemplates: true
