# Headless, since Ray's nodes call each other on ports of their own choosing.
apiVersion: v1
kind: Service
metadata:
  name: ray-head
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: ray-head}
  ports:
    - {name: nodes, port: 6379}
    - {name: clients, port: 10001}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ray-head
spec:
  # It keeps nothing that a round needs. Workers restart when it does.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: ray-head}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ray-head, app.kubernetes.io/component: ray}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ray
          image: fedwarden:local
          command: [ray, start, --block, --node-ip-address=$(POD_IP), --object-store-memory=500000000]
          args: [--head, --num-cpus=0, --include-dashboard=false, --port=6379, --ray-client-server-port=10001]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # Ray looks for ray_bootstrap_config.yaml here.
            - {name: HOME, value: /tmp}
            # With it, a client's server at times dies as it starts.
            - {name: GRPC_ENABLE_FORK_SUPPORT, value: "0"}
          envFrom:
            - configMapRef: {name: ray}
            - secretRef: {name: ray-token}
          readinessProbe:
            tcpSocket: {port: 10001}
            periodSeconds: 3
          resources:
            requests: {cpu: 500m, memory: 2Gi, ephemeral-storage: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: objects, mountPath: /dev/shm}
            - {name: home, mountPath: /tmp/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 2Gi}
        - name: objects
          emptyDir: {medium: Memory, sizeLimit: 600Mi}
        - name: home
          configMap: {name: ray-home}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ray-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: ray-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ray-worker, app.kubernetes.io/component: ray}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ray
          image: fedwarden:local
          command: [ray, start, --block, --node-ip-address=$(POD_IP), --object-store-memory=500000000]
          args: ["--address=ray-head:6379", --num-cpus=$(CORES)]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: CORES
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          envFrom:
            - configMapRef: {name: ray}
            - secretRef: {name: ray-token}
            - secretRef: {name: storage-reader}
          resources:
            requests: {cpu: "2", memory: 3Gi, ephemeral-storage: 2Gi}
            limits: {cpu: "2", memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: objects, mountPath: /dev/shm}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 2Gi}
        - name: objects
          emptyDir: {medium: Memory, sizeLimit: 600Mi}
---
# Ray runs the code of whoever reaches it with the token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: ray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: ray}
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [aggregator, detector]}
      ports:
        - port: 10001
