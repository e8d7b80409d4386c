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

      - alert: FedwardenServiceDown
        expr: up{job="fedwarden"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read its log.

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

      - alert: FedwardenCertificateExpiring
        expr: fedwarden_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.server }}'s certificate has less than 14 days left.
          action: Issue it again. The service picks it up without a restart.
