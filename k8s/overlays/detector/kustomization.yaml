# The detector and the reputation service, for Flower, FLARE or your own server to call.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedwarden-detector
resources: [../../base]
components:
  - ../../components/redis
  - ../../components/autoscaler
configMapGenerator:
  - name: settings
    files: [fedwarden.toml]
images:
  - {name: fedwarden, newName: fedwarden, newTag: local}
  - {name: fedwarden-slim, newName: fedwarden-slim, newTag: local}
labels:
  - pairs: {app.kubernetes.io/part-of: fedwarden}
    includeTemplates: true
