apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: detector
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: detector}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    # The load comes in bursts, one a round.
    scaleDown: {stabilizationWindowSeconds: 1800}
