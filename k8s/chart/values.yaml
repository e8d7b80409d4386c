# As it stands, this is k8s/overlays/detector. With the aggregator, it is k8s/overlays/production.
# The names are fixed, since the certificates hold them: install one release in a namespace.

images:
  full: fedwarden:local
  slim: fedwarden-slim:local
  redis: redis:8
imagePullSecrets: []

# The text of fedwarden.toml: --set-file settings=fedwarden.toml
settings: |
  [reputation]
  redis_url = "rediss://redis:6379/0"
# Text files that lie beside it, by name: --set-file 'files.model\.py=model.py'
files: {}

detector:
  # Turn it off, and with it the reputation service and Redis, if another party runs them.
  enabled: true
  # With a type, such as LoadBalancer, an aggregator in another cluster can dial `detector-public`.
  serviceType: ""
  serviceAnnotations: {}
  # With maxReplicas above replicas it is autoscaled between the two, at a core each.
  replicas: 2
  maxReplicas: 8
  # The disk that each replica asks for, on which a round's updates lie during its review.
  spool: 10Gi
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: "2", memory: 2Gi}

reputation:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 512Mi}

aggregator:
  # It needs a model or a study in the settings.
  enabled: false
  # The settings are a study's, as `fedwarden init` wrote them. Its model follows from the sites'
  # statistics, and its reputations are kept in the chart's Redis.
  study: false
  # HOST:PORT of another party's detector. By default it is this release's.
  detector: ""
  # The Service `aggregator-public`, which workers dial.
  serviceType: LoadBalancer
  serviceAnnotations: {}
  # Kubernetes lets no upgrade change a StatefulSet's storage or its class.
  storage: 20Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi}

redis:
  # For a Redis of your own, turn this off and change redis_url in the settings.
  enabled: true
  # Keep it at three quarters of the memory's limit.
  maxmemory: 1500mb
  storage: 5Gi
  storageClass: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 2Gi}
