# What a service needs to reach Ray.
- op: add
  path: /spec/template/spec/containers/0/envFrom
  value:
    - configMapRef: {name: ray}
    - secretRef: {name: ray-token}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: ray-tls, mountPath: /ray-tls, readOnly: true}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: ray-tls
    secret: {secretName: ray-client-tls, defaultMode: 0440}
