# Your model and data, with workers that dial in from outside the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedwarden
resources: [../../base, public.yaml]
components:
  - ../../components/redis
  - ../../components/aggregator
  - ../../components/autoscaler
configMapGenerator:
  - name: settings
    files: [fedwarden.toml, model.py]
images:
  - {name: fedwarden, newName: fedwarden, newTag: local}
  - {name: fedwarden-slim, newName: fedwarden-slim, newTag: local}
labels:
  - pairs: {app.kubernetes.io/part-of: fedwarden}
    includeTemplates: true
