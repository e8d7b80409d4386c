groups:
  - name: fedwarden
    rules:
      - alert: FedwardenRoundStalled
        expr: |
          time() - fedwarden_round_progress_timestamp_seconds > 3 * fedwarden_round_deadline_seconds
          and fedwarden_rounds_finished < fedwarden_rounds_planned
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Federation {{ $labels.federation }} has finished no round in three deadlines.
          action: Run `fedwarden status`, which says what the round is waiting for.

      - alert: FedwardenRoundHeld
        expr: fedwarden_round_held_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A failure or a lost quorum holds up the rounds of {{ $labels.federation }}.
          action: Run `fedwarden status`, which names the cause and the remedy.

      - alert: FedwardenTrainingFinished
        expr: |
          max by (namespace, federation) (fedwarden_round_phase{phase="finished"}) == 1
          unless max by (namespace, federation) (
            last_over_time(fedwarden_round_phase{phase="finished"}[1h] offset 15m)
          ) == 1
        labels: {severity: info}
        annotations:
          summary: Federation {{ $labels.federation }} has finished training.
          action: Take the model with `fedwarden export`.

      # These three come from whichever service has the store, and so under any stack. Each fires
      # for 15 minutes after its event, even if the replica that saw it has gone.
      - alert: FedwardenClientExcluded
        expr: |
          time() - max by (namespace, federation) (
            max_over_time(fedwarden_last_event_timestamp_seconds{type="client.excluded"}[15m])
          ) < 900
        labels: {severity: warning}
        annotations:
          summary: A client of {{ $labels.federation }} was excluded, or would be if it enforced.
          action: Run `fedwarden clients`, then `fedwarden explain` for that client.

      - alert: FedwardenClientReadmitted
        expr: |
          time() - max by (namespace, federation) (
            max_over_time(fedwarden_last_event_timestamp_seconds{type="client.readmitted"}[15m])
          ) < 900
        labels: {severity: info}
        annotations:
          summary: A client of {{ $labels.federation }} was readmitted.
          action: Run `fedwarden clients`.

      - alert: FedwardenBackdoorFound
        expr: |
          time() - max by (namespace, federation) (
            max_over_time(fedwarden_last_event_timestamp_seconds{type="backdoor.found"}[15m])
          ) < 900
        labels: {severity: critical}
        annotations:
          summary: The model of {{ $labels.federation }} has a backdoor.
          action: Run `fedwarden status` for the trigger, who taught it, and whether it is unlearnt.

      - alert: FedwardenBackdoorSuspected
        expr: |
          time() - max by (namespace, federation) (
            max_over_time(fedwarden_last_event_timestamp_seconds{type="backdoor.suspected"}[15m])
          ) < 900
        labels: {severity: critical}
        annotations:
          summary: The policy of {{ $labels.federation }} gave a verdict the reason backdoor.
          action: The event news in the log of the store's service names the clients.

      # From the detector, whose replicas each read the hold from the store.
      - alert: FedwardenStoreWentBackwards
        expr: max by (namespace, federation) (fedwarden_store_held) == 1
        labels: {severity: critical}
        annotations:
          summary: The store has lost reputations of {{ $labels.federation }}, and its rounds hold.
          action: Run `fedwarden status`, which names the commands that end the hold.

      # From the detector, so that it also covers Flower and FLARE. Each replica knows only its own
      # last review, and the newest of those is the federation's.
      - alert: FedwardenMostUpdatesRejected
        expr: |
          max by (namespace, federation) (
            fedwarden_last_review_rejected_ratio
            and topk by (namespace, federation) (1, fedwarden_last_review_timestamp_seconds)
          ) > 0.5
        labels: {severity: critical}
        annotations:
          summary: >-
            The last round of {{ $labels.federation }} rejected
            {{ $value | humanizePercentage }} of its updates.
          action: Run `fedwarden clients` and `fedwarden explain`. Suspect a fault that sites share.

      - alert: FedwardenTakeover
        expr: |
          max by (namespace, federation) (
            fedwarden_last_review_takeover
            and topk by (namespace, federation) (1, fedwarden_last_review_timestamp_seconds)
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: Several heavy clients steer the model of {{ $labels.federation }}.
          action: Run `fedwarden report`, and look at the clients that are clipped or capped most.

      - alert: FedwardenServiceDown
        expr: up{job="fedwarden"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read its log.

      # A deleted pod leaves service discovery, so `up` vanishes with its other series and is never 0.
      - alert: FedwardenAggregatorMissing
        expr: |
          last_over_time(
            (max by (namespace, federation) (fedwarden_rounds_planned - fedwarden_rounds_finished))[1d:15s]
          ) > 0
          unless max by (namespace, federation) (fedwarden_rounds_planned)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The aggregator of {{ $labels.federation }} is gone, and rounds remain.
          action: Start it again. It resumes from its state folder.

      - alert: FedwardenServiceMissing
        expr: |
          count by (namespace, server) (last_over_time(fedwarden_ready{server!="aggregator"}[1d]))
          unless count by (namespace, server) (fedwarden_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the {{ $labels.server }} service is left.
          action: Start it again. Rounds wait for it.

      - alert: FedwardenServiceNotReady
        expr: fedwarden_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.server }} service at {{ $labels.instance }} cannot reach what it depends on.
          action: The event not_ready in its log has the cause.

      # Refusals of bad input and of strangers are the caller's fault, and do not count.
      - alert: FedwardenCallsFailing
        expr: |
          sum by (namespace, rpc) (
            rate(fedwarden_rpc_calls_total{code=~"INTERNAL|UNKNOWN|UNAVAILABLE|DATA_LOSS"}[15m])
          ) / sum by (namespace, rpc) (rate(fedwarden_rpc_calls_total[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.rpc }} fail."
          action: The events named call in the service's log have the causes.

      - alert: FedwardenWebhookFailing
        expr: max by (namespace, outbox) (fedwarden_webhook_waiting) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events from the {{ $labels.outbox }} outbox have waited for 10 minutes.
          action: The event webhook_failed in the service's log has the cause.

      - alert: FedwardenCertificateExpiring
        expr: fedwarden_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.server }}'s certificate has less than 14 days left.
          action: Issue it again. The service picks it up without a restart.
