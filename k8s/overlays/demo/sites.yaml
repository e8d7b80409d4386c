# Site 5 is the poisoner.
apiVersion: batch/v1
kind: Job
metadata:
  name: site
spec:
  completionMode: Indexed
  completions: 6
  parallelism: 6
  template:
    metadata:
      labels: {app.kubernetes.io/name: site}
    spec:
      restartPolicy: OnFailure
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
        - name: site
          image: fedwarden:local
          args: [demo, site, $(INDEX), --sites=6, --poisoners=1, --faulty=0, --pause=1]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: FEDWARDEN_WORKER__AGGREGATOR, value: "aggregator:50050"}
            - {name: FEDWARDEN_WORKER__TLS__CA, value: /tls/ca.crt}
            - {name: FEDWARDEN_WORKER__TLS__CERT, value: /tls/tls.crt}
            - {name: FEDWARDEN_WORKER__TLS__KEY, value: /tls/tls.key}
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: 50m, memory: 384Mi, ephemeral-storage: 100Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Each site sees its own key and no other's.
          volumeMounts:
            - {name: tls, mountPath: /tls/ca.crt, subPath: ca.crt, readOnly: true}
            - {name: tls, mountPath: /tls/tls.crt, subPathExpr: site-$(INDEX).crt, readOnly: true}
            - {name: tls, mountPath: /tls/tls.key, subPathExpr: site-$(INDEX).key, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: sites-tls, defaultMode: 0440}
        - name: scratch
          emptyDir: {sizeLimit: 100Mi}
