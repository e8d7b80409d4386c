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

  - name: a hold alerts after a minute, and a brief failure does not
    interval: 1m
    input_series:
      - {series: 'fedwarden_round_held_up{federation="stuck"}', values: 0 1 1}
      - {series: 'fedwarden_round_held_up{federation="brief"}', values: 0 0 1}
    alert_rule_test:
      - eval_time: 2m
        alertname: FedwardenRoundHeld
        exp_alerts:
          - exp_labels: {federation: stuck, severity: critical}
            exp_annotations:
              summary: A failure or a lost quorum holds up the rounds of stuck.
              action: Run `fedwarden status`, which names the cause and the remedy.

  - name: the end of training alerts for a while, and not again after a restart
    interval: 1m
    input_series:
      - {series: 'fedwarden_round_phase{federation="f",phase="finished",instance="a"}', values: 0x19 1x19 stale}
      - {series: 'fedwarden_round_phase{federation="f",phase="finished",instance="b"}', values: _x50 1x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: FedwardenTrainingFinished, exp_alerts: []}
      - eval_time: 20m
        alertname: FedwardenTrainingFinished
        exp_alerts:
          - exp_labels: {federation: f, severity: info}
            exp_annotations:
              summary: Federation f has finished training.
              action: Take the model with `fedwarden export`.
      - {eval_time: 36m, alertname: FedwardenTrainingFinished, exp_alerts: []}
      - {eval_time: 60m, alertname: FedwardenTrainingFinished, exp_alerts: []}

  - name: an event alerts from its first sample, outlasts its replica, and ends
    interval: 1m
    input_series:
      - {series: 'fedwarden_last_event_timestamp_seconds{federation="f",type="client.excluded"}', values: _ 60 stale}
      - {series: 'fedwarden_last_event_timestamp_seconds{federation="g",type="client.readmitted"}', values: _ 60x30}
      - {series: 'fedwarden_last_event_timestamp_seconds{federation="h",type="backdoor.suspected"}', values: _ 60x30}
      - {series: 'fedwarden_last_event_timestamp_seconds{federation="i",type="backdoor.found"}', values: _ 60x30}
    alert_rule_test:
      - eval_time: 10m
        alertname: FedwardenClientExcluded
        exp_alerts:
          - exp_labels: {federation: f, severity: warning}
            exp_annotations:
              summary: A client of f was excluded, or would be if it enforced.
              action: Run `fedwarden clients`, then `fedwarden explain` for that client.
      - eval_time: 1m
        alertname: FedwardenClientReadmitted
        exp_alerts:
          - exp_labels: {federation: g, severity: info}
            exp_annotations: {summary: A client of g was readmitted., action: Run `fedwarden clients`.}
      - eval_time: 1m
        alertname: FedwardenBackdoorSuspected
        exp_alerts:
          - exp_labels: {federation: h, severity: critical}
            exp_annotations:
              summary: The policy of h gave a verdict the reason backdoor.
              action: The event news in the log of the store's service names the clients.
      - eval_time: 1m
        alertname: FedwardenBackdoorFound
        exp_alerts:
          - exp_labels: {federation: i, severity: critical}
            exp_annotations:
              summary: The model of i has a backdoor.
              action: Run `fedwarden status` for the trigger, who taught it, and whether it is unlearnt.
      - {eval_time: 17m, alertname: FedwardenBackdoorFound, exp_alerts: []}
      - {eval_time: 17m, alertname: FedwardenClientExcluded, exp_alerts: []}
      - {eval_time: 17m, alertname: FedwardenClientReadmitted, exp_alerts: []}
      - {eval_time: 17m, alertname: FedwardenBackdoorSuspected, exp_alerts: []}

  - name: events that wait for ten minutes alert
    interval: 1m
    input_series:
      - {series: 'fedwarden_webhook_waiting{outbox="reputation"}', values: 2x12}
      - {series: 'fedwarden_webhook_waiting{outbox="aggregator"}', values: 1x5 0 1x5}
    alert_rule_test:
      - eval_time: 11m
        alertname: FedwardenWebhookFailing
        exp_alerts:
          - exp_labels: {outbox: reputation, severity: warning}
            exp_annotations:
              summary: Events from the reputation outbox have waited for 10 minutes.
              action: The event webhook_failed in the service's log has the cause.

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

  - name: a takeover alerts until any replica has a newer review without it
    interval: 1m
    input_series:
      - {series: 'fedwarden_last_review_timestamp_seconds{federation="f",instance="a"}', values: 1 60 60}
      - {series: 'fedwarden_last_review_takeover{federation="f",instance="a"}', values: 0 1 1}
      - {series: 'fedwarden_last_review_timestamp_seconds{federation="f",instance="b"}', values: 0 0 120}
      - {series: 'fedwarden_last_review_takeover{federation="f",instance="b"}', values: 0 0 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: FedwardenTakeover, exp_alerts: []}
      - eval_time: 1m
        alertname: FedwardenTakeover
        exp_alerts:
          - exp_labels: {federation: f, severity: warning}
            exp_annotations:
              summary: Several heavy clients steer the model of f.
              action: Run `fedwarden report`, and look at the clients that are clipped or capped most.
      - {eval_time: 2m, alertname: FedwardenTakeover, exp_alerts: []}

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

  - name: a deleted pod alerts, and a replaced one or a finished study does not
    interval: 1m
    input_series:
      - {series: 'fedwarden_rounds_planned{federation="gone",instance="a"}', values: 9x2 stale}
      - {series: 'fedwarden_rounds_finished{federation="gone",instance="a"}', values: 1x2 stale}
      - {series: 'fedwarden_rounds_planned{federation="moved",instance="b"}', values: 9x2 stale}
      - {series: 'fedwarden_rounds_finished{federation="moved",instance="b"}', values: 1x2 stale}
      - {series: 'fedwarden_rounds_planned{federation="moved",instance="c"}', values: _x5 9x200}
      - {series: 'fedwarden_rounds_finished{federation="moved",instance="c"}', values: _x5 2x200}
      - {series: 'fedwarden_rounds_planned{federation="done",instance="d"}', values: 9 stale}
      - {series: 'fedwarden_rounds_finished{federation="done",instance="d"}', values: 1 stale}
      - {series: 'fedwarden_rounds_planned{federation="done",instance="e"}', values: _ 9 9 stale}
      - {series: 'fedwarden_rounds_finished{federation="done",instance="e"}', values: _ 8 9 stale}
      - {series: 'fedwarden_ready{server="aggregator",instance="e"}', values: 1x2 stale}
      - {series: 'fedwarden_ready{server="detector",instance="f"}', values: 1x2 stale}
      - {series: 'fedwarden_ready{server="reputation",instance="g"}', values: 1x2 stale}
      - {series: 'fedwarden_ready{server="reputation",instance="h"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 7m, alertname: FedwardenAggregatorMissing, exp_alerts: []}
      - {eval_time: 7m, alertname: FedwardenServiceMissing, exp_alerts: []}
      - eval_time: 9m
        alertname: FedwardenAggregatorMissing
        exp_alerts: &gone
          - exp_labels: {federation: gone, severity: critical}
            exp_annotations:
              summary: The aggregator of gone is gone, and rounds remain.
              action: Start it again. It resumes from its state folder.
      - {eval_time: 3h, alertname: FedwardenAggregatorMissing, exp_alerts: *gone}
      - eval_time: 9m
        alertname: FedwardenServiceMissing
        exp_alerts:
          - exp_labels: {server: detector, severity: critical}
            exp_annotations:
              summary: No replica of the detector service is left.
              action: Start it again. Rounds wait for it.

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
