apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: bench
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A pod that starts again skips the runs that have finished.
  backoffLimitPerIndex: 3
  template:
    metadata:
      labels: {app.kubernetes.io/name: bench}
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
        - name: bench
          image: fedwarden:local
          args: [bench, /experiment/experiment.toml, --shard=$(INDEX)/N, --out=/results, --jobs=1]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 2Gi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: experiment, mountPath: /experiment, readOnly: true}
            - {name: results, mountPath: /results}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: experiment
          configMap: {name: experiment}
        - name: results
          persistentVolumeClaim: {claimName: results}
        # Data sets are downloaded to here.
        - name: scratch
          emptyDir: {sizeLimit: 2Gi}
