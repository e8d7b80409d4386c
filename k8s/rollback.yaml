# Runs `fedwarden rollback` on the aggregator's volume, once the StatefulSet is scaled to 0.
# Set the round, the image and the federation's name first.
apiVersion: v1
kind: Pod
metadata:
  name: rollback
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: rollback
      image: fedwarden-slim:local
      args: [rollback, ROUND]
      env:
        - {name: FEDWARDEN_AGGREGATOR__FEDERATION, value: default}
        - {name: FEDWARDEN_AGGREGATOR__STATE_DIR, value: /var/lib/fedwarden/state}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: state, mountPath: /var/lib/fedwarden}
  volumes:
    - name: state
      persistentVolumeClaim: {claimName: state-aggregator-0}
