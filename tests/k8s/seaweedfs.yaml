# An S3 server for the test of the Ray overlay. The Secret `s3` has its certificate and its users.
apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  selector: {app.kubernetes.io/name: s3}
  ports:
    - port: 8333
---
apiVersion: v1
kind: Pod
metadata:
  name: s3
  labels: {app.kubernetes.io/name: s3}
spec:
  enableServiceLinks: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: s3
      image: seaweedfs
      command: [weed, server]
      args:
        - -dir=/data
        - -ip=127.0.0.1
        - -ip.bind=127.0.0.1
        - -master.telemetry=false
        - -master.peers=none
        - -master.volumeSizeLimitMB=256
        - -volume.max=100
        - -s3
        - -s3.ip.bind=0.0.0.0
        - -s3.port.iceberg=0
        - -s3.config=/s3/users.json
        - -s3.cert.file=/s3/tls.crt
        - -s3.key.file=/s3/tls.key
      readinessProbe:
        tcpSocket: {port: 8333}
        periodSeconds: 1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: s3, mountPath: /s3, readOnly: true}
  volumes:
    - name: data
      emptyDir: {}
    - name: s3
      secret: {secretName: s3}
