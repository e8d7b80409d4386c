# Where workers dial. It must pass TCP through, since the aggregator checks their certificates.
apiVersion: v1
kind: Service
metadata:
  name: aggregator-public
spec:
  type: LoadBalancer
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: aggregator}
  ports:
    - {name: grpc, port: 50050}
