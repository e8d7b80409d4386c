apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [redis.yaml]
# The services' own authority signed this Redis's certificate.
patches:
  - target: {kind: Deployment, name: reputation}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: FEDWARDEN_REPUTATION__REDIS_CA, value: /tls/ca.crt}
