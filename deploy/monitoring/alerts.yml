groups:
  - name: kalends-cluster
    rules:
      - alert: KalendsNodeUnreachable
        expr: up{job="kalends"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Check that it runs and has joined."

      - alert: KalendsNodeDown
        expr: max by (name) (kalends_node_up) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} sends no heartbeats. Start it, or remove it."

      - alert: KalendsNoConfigLeader
        expr: absent(kalends_raft_is_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No config node leads, so DDL, failover and rollups wait. Start a majority.

      - alert: KalendsFrequentElections
        expr: max(delta(kalends_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The config nodes keep electing leaders. Check their disks, CPU and network.

      - alert: KalendsRegionsUnwritable
        expr: max by (database) (kalends_regions{state="unwritable"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Regions of {{ $labels.database }} lack a majority of replicas. Start their datanodes."

      - alert: KalendsRegionsDegraded
        expr: max by (database) (kalends_regions{state="degraded"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Regions of {{ $labels.database }} lack a replica. See system.regions."

      - alert: KalendsBackupBehind
        expr: max by (backup) (kalends_replication_lag_records) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backup }} is not catching up. Check its disk and network."

  - name: kalends-storage
    rules:
      - alert: KalendsDiskNearlyFull
        expr: kalends_disk_free_bytes / kalends_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has under a tenth of its disk left. Add room, or a TTL."

      - alert: KalendsFlushesBehind
        expr: kalends_unflushed_bytes / kalends_unflushed_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is about to slow its writers. Add a datanode, or memory."

      - alert: KalendsUpkeepFailing
        expr: increase(kalends_upkeep_failures_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot {{ $labels.work }}. Its log says why."

  - name: kalends-requests
    rules:
      - alert: KalendsWritesFailing
        expr: >
          sum(rate(kalends_writes_total{code!="OK"}[5m]))
          / sum(rate(kalends_writes_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of writes fail at the datanodes.

      - alert: KalendsQueriesFailing
        expr: >
          sum(rate(kalends_queries_total{code=~"UNAVAILABLE|OUTCOME_UNKNOWN|INTERNAL"}[5m]))
          / sum(rate(kalends_queries_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of statements fail through no fault of their own. See the frontends' logs.

      - alert: KalendsFrontendBusy
        expr: rate(kalends_busy_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests for want of room. Add a frontend."

  # These are by query, not by instance, so that a change of leader does not restart them.
  - name: kalends-rollups
    rules:
      - alert: KalendsRollupLate
        expr: max by (database, query) (kalends_cq_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.query }} is behind its schedule. See SHOW CQS."

      - alert: KalendsRollupFailing
        expr: sum by (database, query) (increase(kalends_cq_failures_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.query }} keeps failing. See its last_error."

      - alert: KalendsRollupDirty
        expr: max by (database, query) (kalends_cq_dirty_windows) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.query }} has had windows to repair for 30 minutes."

      # The count never falls, so this fires for an hour after each rise. A new query counts from 0.
      - alert: KalendsRollupLateRowsUnapplied
        expr: >
          max by (database, query) (kalends_cq_unapplied_late_rows) > (
          max by (database, query) (max_over_time(kalends_cq_unapplied_late_rows[1h] offset 1h))
          or 0 * max by (database, query) (kalends_cq_unapplied_late_rows))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.query }} could not apply some late rows. Check its totals, and its sources' ttl."

      - alert: KalendsDynamicTableLate
        expr: >
          max by (database, table)
          (kalends_dynamic_table_lag_seconds - kalends_dynamic_table_freshness_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} misses its FRESHNESS. See SHOW DYNAMIC TABLES."

      - alert: KalendsDerivedTableFailing
        expr: max by (database, table) (kalends_derived_table_failing) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} cannot be kept up. See its last_error."
