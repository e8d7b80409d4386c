# Ray's nodes dial each other by IP address, so each pod issues its own certificate as it starts.
# Only this first container sees the authority's key. The one that runs tasks does not.
- op: add
  path: /spec/template/spec/initContainers
  value:
    - name: certificate
      image: fedwarden:local
      command: [sh, -ec]
      args:
        - |
          mkdir -p /ray-tls/authority
          trap 'rm -r /ray-tls/authority' EXIT
          ln -sf /authority/ca.crt /authority/ca.key /ray-tls/authority
          fedwarden certs issue service ray --dir /ray-tls/authority --out /ray-tls \
            --host "$POD_IP" --host ray-head
      env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {cpu: "1", memory: 512Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: authority, mountPath: /authority, readOnly: true}
        - {name: ray-tls, mountPath: /ray-tls}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: ray-tls, mountPath: /ray-tls, readOnly: true}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: ray-tls
    emptyDir: {medium: Memory, sizeLimit: 1Mi}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: authority
    secret: {secretName: ray-authority, defaultMode: 0440}
