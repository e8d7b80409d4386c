# For a Prometheus on compose.yaml's network `backend`. docs/how-to/monitoring.md covers Kubernetes.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fedwarden
    static_configs:
      - targets: ["aggregator:9464", "detector:9464", "reputation:9464"]
