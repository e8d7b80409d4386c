# Six sites in the cluster, one of them a poisoner, train on the data that the image holds.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedwarden-demo
resources: [../../base, sites.yaml]
components:
  - ../../components/redis
  - ../../components/aggregator
configMapGenerator:
  - name: settings
    files: [fedwarden.toml]
images:
  - {name: fedwarden, newName: fedwarden, newTag: local}
  - {name: fedwarden-slim, newName: fedwarden-slim, newTag: local}
labels:
  - pairs: {app.kubernetes.io/part-of: fedwarden}
    includeTemplates: true
