groups:
  - name: node-readiness-guard
    rules:
      - alert: NodeReadinessGuardDuplicateRunning
        expr: |
          max by (profile) (
            node_readiness_guard_installations > 1
            or node_readiness_guard_foreign_installations > 0
            or node_readiness_guard_live_leaders > 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A duplicate of {{ $labels.profile }} is running; `node-readiness-guard status` names it.
      - alert: NodeReadinessGuardNoOwnerRecorded
        expr: max by (profile) (node_readiness_guard_owner_recorded) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: No owner is recorded for {{ $labels.profile }}; `node-readiness-guard claim` records one.
      - alert: NodeReadinessGuardFailingToDecide
        expr: |
          sum(increase(node_readiness_guard_undecided_total[10m])) > 0
          or max(node_readiness_guard_watch_age_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The guard cannot read from the API server, so installations wait; its log has the cause.
      - alert: NodeReadinessGuardCertificateExpiring
        expr: min(node_readiness_guard_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The guard's serving certificate expires within a week.
