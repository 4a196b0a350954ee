# The chart puts the release's own labels in place of RELEASE.
groups:
  - name: rollcast
    rules:
      - alert: RollcastActDown
        expr: absent(rollcast_act_streams{RELEASE})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Act server can be scraped.
      - alert: RollcastActSlow
        expr: histogram_quantile(0.99, sum by (le, policy) (rate(rollcast_act_seconds_bucket{RELEASE}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 latency of {{ $labels.policy }} is over 100 ms."
      - alert: RollcastActRefusing
        expr: sum by (code) (rate(rollcast_act_errors_total{RELEASE, code=~"RESOURCE_EXHAUSTED|INTERNAL|UNAVAILABLE"}[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Act refuses requests as {{ $labels.code }}."
      - alert: RollcastApiFailing
        expr: sum(rate(rollcast_http_seconds_count{RELEASE, status=~"5.."}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: HTTP requests or readiness probes fail. Check the store and Redis.
  # An install of only the Act servers leaves this last group out.
  - name: rollcast-jobs
    rules:
      - alert: RollcastQueueDown
        expr: max(rollcast_queue_up{RELEASE}) == 0 or absent(rollcast_queue_up{RELEASE})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API server reaches Redis, so new jobs are refused.
      - alert: RollcastJobsWaiting
        expr: max(rollcast_queue_age_seconds{RELEASE}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The next job has waited for over 15 minutes. Add workers.
      - alert: RollcastJobsFailing
        expr: |
          max(increase(rollcast_jobs_total{RELEASE, status="failed"}[30m]))
            > 3 + max(increase(rollcast_jobs_total{RELEASE, status="succeeded"}[30m]))
        labels: {severity: warning}
        annotations:
          summary: More jobs fail than succeed.
