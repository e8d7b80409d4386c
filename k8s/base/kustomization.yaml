# The detector and the reputation service. An overlay adds the ConfigMap `settings`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, detector.yaml, reputation.yaml, network.yaml]
