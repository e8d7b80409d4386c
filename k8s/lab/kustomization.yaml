# One experiment's grid, shared out over the pods of an indexed Job.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedwarden-lab
resources: [namespace.yaml, job.yaml]
configMapGenerator:
  - name: experiment
    files: [experiment.toml]
images:
  - {name: fedwarden, newName: fedwarden, newTag: local}
replacements:
  # The N of --shard=I/N follows the Job's completions.
  - source: {kind: Job, fieldPath: spec.completions}
    targets:
      - select: {kind: Job}
        fieldPaths: [spec.template.spec.containers.0.args.2]
        options: {delimiter: /, index: 1}
labels:
  - pairs: {app.kubernetes.io/part-of: fedwarden}
    includeTemplates: true
