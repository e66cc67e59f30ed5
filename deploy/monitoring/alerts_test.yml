# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a group of followers has no leader
    interval: 1m
    input_series:
      - {series: 'kalends_raft_is_leader{instance="a"}', values: 1 1 0 0 0 0}
      - {series: 'kalends_raft_is_leader{instance="b"}', values: 0 0 0 0 0 1}
    alert_rule_test:
      - {alertname: KalendsNoConfigLeader, eval_time: 2m}
      - alertname: KalendsNoConfigLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No config node leads, so DDL, failover and rollups wait. Start a majority.
      - {alertname: KalendsNoConfigLeader, eval_time: 5m}

  - name: a change of leader does not restart a rollup's alert
    interval: 1m
    input_series:
      - {series: 'kalends_cq_lag_seconds{instance="a", database="d", query="q"}', values: 400 460 520 stale}
      - {series: 'kalends_cq_lag_seconds{instance="b", database="d", query="q"}', values: _ _ _ 580+60x3}
    alert_rule_test:
      - alertname: KalendsRollupLate
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, database: d, query: q}
            exp_annotations: {summary: d.q is behind its schedule. See SHOW CQS.}

  - name: unapplied late rows alert for an hour, and not again when a new leader learns of them
    interval: 5m
    input_series:
      - {series: 'kalends_cq_unapplied_late_rows{instance="a", database="d", query="q"}', values: 0 0 3x20 stale}
      - {series: 'kalends_cq_unapplied_late_rows{instance="b", database="d", query="q"}', values: _x23 0 3x20}
    alert_rule_test:
      - {alertname: KalendsRollupLateRowsUnapplied, eval_time: 5m}
      - alertname: KalendsRollupLateRowsUnapplied
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, database: d, query: q}
            exp_annotations:
              summary: d.q could not apply some late rows. Check its totals, and its sources' ttl.
      - {alertname: KalendsRollupLateRowsUnapplied, eval_time: 75m}
      - {alertname: KalendsRollupLateRowsUnapplied, eval_time: 125m}
      - {alertname: KalendsRollupLateRowsUnapplied, eval_time: 180m}

  - name: users' own mistakes wake nobody
    interval: 1m
    input_series:
      - {series: 'kalends_queries_total{code="OK"}', values: 0+100x30}
      - {series: 'kalends_queries_total{code="SYNTAX"}', values: 0+100x30}
      - {series: 'kalends_queries_total{code="UNAVAILABLE"}', values: 0+0x14 0+10x15}
    alert_rule_test:
      - {alertname: KalendsQueriesFailing, eval_time: 14m}
      - alertname: KalendsQueriesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 1% of statements fail through no fault of their own. See the frontends' logs.
