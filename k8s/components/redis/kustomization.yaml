apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [redis.yaml]
# This Redis has no TLS. The reputation service's own port keeps its TLS.
patches:
  - target: {kind: Deployment, name: reputation}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: FEDWARDEN_REPUTATION__INSECURE, value: "true"}
