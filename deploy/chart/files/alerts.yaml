# `without` keeps whatever labels a Prometheus adds, such as the cluster's.
groups:
  - name: node-readiness-guard
    rules:
      - alert: NodeReadinessGuardDown
        # The first part names the cluster, where one Prometheus has several. After an hour the second takes over.
        expr: |
          (
            count without (instance, pod) (last_over_time(node_readiness_guard_tasks[1h]))
            unless count without (instance, pod) (node_readiness_guard_tasks)
          )
          or absent_over_time(node_readiness_guard_tasks[1h])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the guard is running, or none is being scraped.
      - alert: NodeReadinessGuardCallsFailing
        # These are the API server's own series, so they also show one of several that cannot reach the guard.
        expr: |
          sum without (name, type, operation, error_type, rejection_code) (
            increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]node-readiness-guard[.]internal"}[5m]) > 0
            or increase(apiserver_admission_webhook_rejection_count{name=~".+[.]node-readiness-guard[.]internal", error_type="calling_webhook_error"}[5m]) > 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server {{ $labels.instance }} keeps failing to call the guard; its log has the cause.
      - alert: NodeReadinessGuardDuplicateRunning
        expr: |
          max without (instance, pod) (
            node_readiness_guard_installations > 1
            or node_readiness_guard_foreign_installations > 0
            or node_readiness_guard_live_leaders > 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A duplicate of {{ $labels.profile }} is running; `node-readiness-guard status` names it.
      - alert: NodeReadinessGuardRival
        expr: max without (instance, pod) (node_readiness_guard_rivals) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A copy of {{ $labels.profile }} that is not the owner's is being refused; `node-readiness-guard status` names it.
          description: Stop that copy. If it is the owner's controller under a new identity, add `user:NAME` to `owner.runsAs`; `status` prints the line.
      - alert: NodeReadinessGuardFenceGivenWay
        expr: max without (instance, pod) (node_readiness_guard_fence_given_way) == 1
        labels: {severity: critical}
        annotations:
          summary: The owner's {{ $labels.profile }} has never written as `runsAs` says, so the fence lets a copy through; `node-readiness-guard status` names it.
          description: If that copy is the owner's, add `user:NAME` to `owner.runsAs`. If the owner's controller came late, it is waiting behind the copy and never writes; set `owner.fence` to `strict`.
      - alert: NodeReadinessGuardNobodyLeads
        # Only a profile with a Lease has the third series.
        expr: |
          max without (instance, pod) (node_readiness_guard_live_leaders) == 0
          and max without (instance, pod) (node_readiness_guard_owner_recorded) == 1
          and max without (instance, pod, kind) (node_readiness_guard_watch_age_seconds{kind="Lease"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The owner's {{ $labels.profile }} is not running, or elects no leader.
      - alert: NodeReadinessGuardNotRegistered
        expr: max without (instance, pod) (node_readiness_guard_registered) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The guard's registration is gone or changed, and the guard cannot fix it; its log has the cause.
      - alert: NodeReadinessGuardUnreachable
        expr: |
          max without (instance, pod) (node_readiness_guard_reachable) == 0
          and max without (instance, pod) (node_readiness_guard_registered) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot reach the guard, so nothing is judged; check the Service, the network and the certificate.
      - alert: NodeReadinessGuardNoOwnerRecorded
        expr: max without (instance, pod) (node_readiness_guard_owner_recorded) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: No owner is recorded for {{ $labels.profile }}; declare one in the guard's configuration.
      - alert: NodeReadinessGuardFailingToDecide
        expr: |
          sum without (instance, pod) (increase(node_readiness_guard_undecided_total[10m])) > 0
          or max without (instance, pod, profile, kind) (node_readiness_guard_watch_age_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The guard cannot read from the API server, so installations are refused; its log has the cause.
      - alert: NodeReadinessGuardDutyFailing
        expr: max without (instance, pod) (node_readiness_guard_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The guard's {{ $labels.duty }} is failing; its log has the cause.
      - alert: NodeReadinessGuardCertificateExpiring
        expr: min without (instance, pod) (node_readiness_guard_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The guard's serving certificate expires within a week.
      - alert: NodeReadinessGuardTenantFailing
        expr: max without (instance, pod, state, reason) (node_readiness_guard_tenant_state{state="failing"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The guard cannot keep {{ $labels.tenant }} guarded; `/tenants` on its ops port has the cause.
