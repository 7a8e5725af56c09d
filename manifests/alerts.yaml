# Prometheus rules: name this file in `rule_files`, or use it as the spec of a PrometheusRule.
groups:
  - name: glbc
    rules:
      - alert: GlbcNoLeader
        expr: absent(glbc_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No glbc replica is acting, so load balancers do not follow pods.
          description: Read the pods' logs. `glbc check` shows who holds the Leases.
      - alert: GlbcOwnClassesUnserved
        expr: absent(glbc_serving{classes="glbc"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No glbc replica serves the glbc* classes or opens glbc's readiness gate.
          description: "`glbc check` shows who holds the Lease glbc-alongside-lock."
      - alert: GlbcSyncsFailing
        # A lasting failure is retried every 5 minutes, so the window must be longer than that.
        expr: sum by (queue) (increase(glbc_syncs_total{outcome="failed"}[7m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Syncs of the {{ $labels.queue }} queue keep failing.
          description: "`glbc status` names the Ingress and the cause."
      - alert: GlbcCloudRefusing
        expr: sum by (error) (increase(glbc_cloud_calls_total{error=~"denied|quota"}[7m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Compute keeps refusing calls ({{ $labels.error }}).
          description: "`glbc check` lists missing permissions and full quotas."
      - alert: GlbcThrottled
        expr: sum(rate(glbc_cloud_calls_total{error="throttled"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Compute keeps throttling glbc, so changes are slow.
          description: Raise the project's rate quota, or find what else is using it.
      - alert: GlbcQueueSlow
        expr: >-
          histogram_quantile(0.9, sum by (queue, le) (rate(glbc_queue_wait_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work waits over 5 s in the {{ $labels.queue }} queue.
          description: See whether the leader is short of CPU.
      - alert: GlbcGarbageStuck
        expr: max(min_over_time(glbc_gc_backlog[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Unused cloud resources have not been collected for an hour.
          description: "`glbc gc` lists them, and the leader's log says why they stay."
