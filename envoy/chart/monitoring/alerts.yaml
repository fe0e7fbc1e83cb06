# A rule file for Prometheus. The chart's PrometheusRule holds the same.
groups:
  - name: toolgate
    rules:
      - alert: ToolgateBackendFailing
        expr: >-
          sum(rate(toolgate_backend_unreachable[2m])) > 0
          or sum(rate(toolgate_backend_unauthorised[2m])) > 0
          or sum(rate(toolgate_backend_broken[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Results are refused because the backend is down, broken or has another token.
      - alert: ToolgateBackendOverloaded
        expr: >-
          sum(rate(toolgate_backend_full[2m])) > 0
          or sum(rate(toolgate_backend_slow[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Results are refused because the backend is full or slow. Add replicas.
      - alert: ToolgateLettingThrough
        expr: >-
          sum(rate(toolgate_let_through_backend_unreachable[2m])) > 0
          or sum(rate(toolgate_let_through_backend_unauthorised[2m])) > 0
          or sum(rate(toolgate_let_through_backend_broken[2m])) > 0
          or sum(rate(toolgate_let_through_backend_full[2m])) > 0
          or sum(rate(toolgate_let_through_backend_slow[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The backend is failing, and on_failure lets unscored results reach agents.
      - alert: ToolgateFilterFull
        expr: sum(rate(toolgate_filter_full[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Results are refused because a filter already holds all that it may.
      - alert: ToolgateSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(toolgate_request_duration_seconds_bucket[5m]))) > 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One verdict in twenty takes over 2 s.
      - alert: ToolgateManyInjections
        expr: >-
          sum(increase(toolgate_prompt_injection[15m])) > 10
          and sum(increase(toolgate_prompt_injection[15m])) > 0.05 * sum(increase(toolgate_exchanges[15m]))
        labels: { severity: warning }
        annotations:
          summary: There are over 5 injections in 100 exchanges. It is an attack, or a new false alarm.
      - alert: ToolgateMemoryUnverified
        expr: >-
          sum(increase(toolgate_memory_bad_tag[15m])) > 0
          or sum(increase(toolgate_memory_unsigned[15m])) > 0
          or sum(increase(toolgate_memory_unknown_key[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A memory store returned records that were planted, altered or signed with a lost key.
      - alert: ToolgateAuditLost
        expr: sum(increase(toolgate_audit_lost[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Some verdicts are missing from the audit log.
