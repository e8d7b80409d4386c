rule_files: [../../deploy/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a round stalls after three deadlines, unless rounds go on or training is over
    interval: 1m
    input_series:
      - {series: 'fedwarden_round_progress_timestamp_seconds{federation="stuck"}', values: 0x60}
      - {series: 'fedwarden_round_deadline_seconds{federation="stuck"}', values: 600x60}
      - {series: 'fedwarden_rounds_finished{federation="stuck"}', values: 3x60}
      - {series: 'fedwarden_rounds_planned{federation="stuck"}', values: 100x60}
      - {series: 'fedwarden_round_progress_timestamp_seconds{federation="busy"}', values: 0+60x60}
      - {series: 'fedwarden_round_deadline_seconds{federation="busy"}', values: 600x60}
      - {series: 'fedwarden_rounds_finished{federation="busy"}', values: 0+1x60}
      - {series: 'fedwarden_rounds_planned{federation="busy"}', values: 100x60}
      - {series: 'fedwarden_round_progress_timestamp_seconds{federation="done"}', values: 0x60}
      - {series: 'fedwarden_round_deadline_seconds{federation="done"}', values: 600x60}
      - {series: 'fedwarden_rounds_finished{federation="done"}', values: 100x60}
      - {series: 'fedwarden_rounds_planned{federation="done"}', values: 100x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: FedwardenRoundStalled, exp_alerts: []}
      - eval_time: 33m
        alertname: FedwardenRoundStalled
        exp_alerts:
          - exp_labels: {federation: stuck, severity: critical}
            exp_annotations:
              summary: Federation stuck has finished no round in three deadlines.
              action: Run `fedwarden status`, which says what the round is waiting for.

  - name: a hold that any replica has read counts
    interval: 1m
    input_series:
      - {series: 'fedwarden_store_held{federation="f",instance="a"}', values: 0 1}
      - {series: 'fedwarden_store_held{federation="f",instance="b"}', values: 0 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: FedwardenStoreWentBackwards, exp_alerts: []}
      - eval_time: 1m
        alertname: FedwardenStoreWentBackwards
        exp_alerts:
          - exp_labels: {federation: f, severity: critical}
            exp_annotations:
              summary: The store has lost reputations of f, and its rounds hold.
              action: Run `fedwarden status`, which names the commands that end the hold.

  - name: only the newest review among the replicas counts, and half is not most
    interval: 1m
    input_series:
      - {series: 'fedwarden_last_review_timestamp_seconds{federation="f",instance="a"}', values: 1 60 60}
      - {series: 'fedwarden_last_review_rejected_ratio{federation="f",instance="a"}', values: 0.5 0.75 0.75}
      - {series: 'fedwarden_last_review_timestamp_seconds{federation="f",instance="b"}', values: 0 0 120}
      - {series: 'fedwarden_last_review_rejected_ratio{federation="f",instance="b"}', values: 0 0 0.1}
    alert_rule_test:
      - {eval_time: 0m, alertname: FedwardenMostUpdatesRejected, exp_alerts: []}
      - eval_time: 1m
        alertname: FedwardenMostUpdatesRejected
        exp_alerts:
          - exp_labels: {federation: f, severity: critical}
            exp_annotations:
              summary: The last round of f rejected 75% of its updates.
              action: Run `fedwarden clients` and `fedwarden explain`. Suspect a fault that sites share.
      - {eval_time: 2m, alertname: FedwardenMostUpdatesRejected, exp_alerts: []}

  - name: an outage alerts, and a restart or another team's job does not
    interval: 1m
    input_series:
      - {series: 'up{job="fedwarden",instance="gone"}', values: 0x10}
      - {series: 'up{job="fedwarden",instance="restarted"}', values: 1 1 1 1 1 0 0 1 1 1}
      - {series: 'up{job="other",instance="theirs"}', values: 0x10}
      - {series: 'fedwarden_ready{server="reputation",instance="a"}', values: 0x10}
      - {series: 'fedwarden_ready{server="reputation",instance="b"}', values: 1 1 1 1 1 0 0 1 1 1}
    alert_rule_test:
      - eval_time: 6m
        alertname: FedwardenServiceDown
        exp_alerts:
          - exp_labels: {job: fedwarden, instance: gone, severity: critical}
            exp_annotations: {summary: gone does not answer., action: Read its log.}
      - eval_time: 6m
        alertname: FedwardenServiceNotReady
        exp_alerts:
          - exp_labels: {server: reputation, instance: a, severity: warning}
            exp_annotations:
              summary: The reputation service at a cannot reach what it depends on.
              action: The event not_ready in its log has the cause.

  - name: a service's failures alert, and its refusals do not
    interval: 1m
    input_series:
      - {series: 'fedwarden_rpc_calls_total{rpc="Review",code="OK"}', values: 0+3x40}
      - {series: 'fedwarden_rpc_calls_total{rpc="Review",code="INTERNAL"}', values: 0+1x40}
      - {series: 'fedwarden_rpc_calls_total{rpc="Join",code="OK"}', values: 0+1x40}
      - {series: 'fedwarden_rpc_calls_total{rpc="Join",code="PERMISSION_DENIED"}', values: 0+9x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: FedwardenCallsFailing
        exp_alerts:
          - exp_labels: {rpc: Review, severity: warning}
            exp_annotations:
              summary: 25% of the calls to Review fail.
              action: The events named call in the service's log have the causes.

  - name: a certificate alerts in its last two weeks
    interval: 1m
    input_series:
      - {series: 'fedwarden_certificate_expiry_timestamp_seconds{server="detector"}', values: 1209900x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: FedwardenCertificateExpiring, exp_alerts: []}
      - eval_time: 6m
        alertname: FedwardenCertificateExpiring
        exp_alerts:
          - exp_labels: {server: detector, severity: warning}
            exp_annotations:
              summary: The detector's certificate has less than 14 days left.
              action: Issue it again. The service picks it up without a restart.
