# Prometheus alert rules. Every replica reports the same for the whole fleet, hence `max`.
groups:
  - name: loopsteer-models
    rules:
      - alert: ModelFailingWithNowhereToGo
        expr: max by (definition, model) (loopsteer_model_state{state="failing"}) == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.model }} of {{ $labels.definition }} is failing, and its loops were not moved"
      - alert: ModelFailedOver
        expr: max by (definition, model) (loopsteer_model_state{state=~"held|coming back"}) == 1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.definition }} has been off {{ $labels.model }} for 15 minutes"
      - alert: ModelRefusesKeyOrName
        expr: max by (definition, model) (rate(loopsteer_model_requests_total{outcome=~"auth|not_found"}[5m])) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Some process has a bad key or name for {{ $labels.model }}; no failover mends that"
      - alert: ModelHanging
        expr: max by (definition, model) (increase(loopsteer_model_requests_total{outcome="timeout"}[5m])) >= 3
        labels: { severity: ticket }
        annotations:
          summary: "Requests to {{ $labels.model }} of {{ $labels.definition }} hang, and are being given up"
      - alert: ModelSilent
        expr: max by (definition, model) (loopsteer_model_silent_turns) > 10
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Many requests to {{ $labels.model }} have yielded nothing for long"
  - name: loopsteer-spend
    rules:
      - alert: SpendLimitReached
        expr: max by (limit, each_loop) (loopsteer_spend_limit_state{state="reached"}) == 1
        labels:
          # One conversation that is stopped at its own limit is no reason to wake anybody.
          severity: '{{ if eq $labels.each_loop "true" }}ticket{{ else }}page{{ end }}'
        annotations:
          summary: "The spend limit {{ $labels.limit }} is reached; loopsteer spend-limit raises it"
      - alert: SpendLimitNear
        expr: max by (limit) (loopsteer_spend_limit_state{state="warning"}) == 1
        labels: { severity: ticket }
        annotations:
          summary: "The spend limit {{ $labels.limit }} has passed its warn_at"
  - name: loopsteer-rollouts
    rules:
      - alert: GuardTookCanaryBack
        expr: time() - max by (definition, revision) (loopsteer_guard_rollback_timestamp_seconds) < 3600
        labels: { severity: ticket }
        annotations:
          summary: "The guard took back {{ $labels.definition }}@{{ $labels.revision }}; loopsteer definitions says why"
  - name: loopsteer-service
    rules:
      - alert: NoReplicaReady
        expr: max(loopsteer_ready) == 0 or absent(loopsteer_ready)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "No replica can answer, and turns are going stale; run loopsteer doctor"
      - alert: StoreFilling
        expr: max(loopsteer_journal_full_ratio) > 0.7 or max(loopsteer_turns_full_ratio) > 0.7
        labels: { severity: ticket }
        annotations:
          summary: "The store is filling; loopsteer doctor names the limit"
      - alert: CorruptRecord
        expr: max(loopsteer_corrupt_aggregates) > 0
        labels: { severity: ticket }
        annotations:
          summary: "A corrupt record has stopped an aggregate"
