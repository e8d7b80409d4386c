# What a service needs to reach the bucket and Ray.
- op: add
  path: /spec/template/spec/containers/0/envFrom
  value:
    - configMapRef: {name: ray}
    - secretRef: {name: ray-token}
    - secretRef: {name: storage}
