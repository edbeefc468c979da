# For `promtool test rules`. Two instances serve the same numbers, and each alert must fire once.
rule_files: [../../../compose/chart/files/alerts.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'deadhead_redis_up{instance="a"}', values: 1x30}
      - {series: 'deadhead_redis_up{instance="b"}', values: 0x30}
      - {series: deadhead_workers, values: 2x30}
      - {series: 'deadhead_breaker_tripped{budget="shoots"}', values: 0x30}
      - {series: 'deadhead_budget_left{budget="shoots"}', values: 2x30}
      - {series: 'deadhead_budget_limit{budget="shoots"}', values: 10x30}
      - {series: 'deadhead_blocked_objects{cluster="edge", cause="no-discovery", remedy="wait"}', values: _x20 9x9}
      - {series: 'deadhead_objects{state="refused"}', values: 0x20 1x9}
      - {series: 'deadhead_objects{state="held"}', values: 9x30}
      - {series: deadhead_backlog_age_seconds, values: 3x30}
      - {series: 'deadhead_last_sync_timestamp_seconds{cluster="garden"}', values: 0+60x30}
      - {series: 'deadhead_jobs{state="parked"}', values: 0x30}
      - {series: 'deadhead_jobs{state="sleeping"}', values: 9x30}
      - {series: deadhead_worker_policies, values: 2x5 1x25}
      - {series: 'deadhead_paused{cluster="garden"}', values: 1x30}
      - {series: deadhead_processes_with_stale_config, values: 0x29 1}
      - {series: deadhead_ledger_lost, values: 0x30}
      - {series: deadhead_redis_memory_ratio, values: 0.6x30}
      - {series: deadhead_redis_unreplicated, values: 0x29 1}
      - {series: deadhead_clock_skew_seconds, values: 5x30}
      - {series: deadhead_workers_without_backup_key, values: 1x5 0x25}
      - {series: deadhead_archive_lag_seconds, values: 10x30}
      - {series: deadhead_archive_waiting_backups, values: 9x30}
      - {series: deadhead_archive_failing, values: 0x25 1x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
  - name: nothing is
    interval: 1m
    input_series:
      - {series: deadhead_redis_up, values: 0x1500}
      - {series: deadhead_workers, values: 0x1500}
      - {series: 'deadhead_breaker_tripped{budget="shoots", instance="a"}', values: 1x1500}
      - {series: 'deadhead_breaker_tripped{budget="shoots", instance="b"}', values: 1x1500}
      - {series: 'deadhead_cluster_breaker_tripped{budget="pods", cluster="edge"}', values: 1x1500}
      - {series: 'deadhead_owner_breaker_tripped{budget="pods", owner="shop"}', values: 1x1500}
      - {series: 'deadhead_team_rules_broken{owner="shop"}', values: 1x1500}
      - {series: 'deadhead_budget_left{budget="pods"}', values: 1x1500}
      - {series: 'deadhead_budget_limit{budget="pods"}', values: 10x1500}
      - {series: 'deadhead_blocked_objects{cluster="edge", cause="forbidden:secrets", remedy="grant"}', values: 9x1500}
      - {series: 'deadhead_objects{state="refused"}', values: 1x1500}
      - {series: deadhead_backlog_age_seconds, values: 0+60x1500}
      - {series: 'deadhead_last_sync_timestamp_seconds{cluster="garden"}', values: 0x1500}
      - {series: 'deadhead_jobs{state="stuck"}', values: 1x1500}
      - {series: deadhead_worker_policies, values: 2x1500}
      - {series: 'deadhead_paused{cluster="garden"}', values: 1x1500}
      - {series: deadhead_processes_with_stale_config, values: 1x1500}
      - {series: deadhead_ledger_lost, values: 1x1500}
      - {series: deadhead_redis_memory_ratio, values: 0.7x1500}
      - {series: deadhead_redis_unreplicated, values: 1x1500}
      - {series: deadhead_clock_skew_seconds, values: 6x1500}
      - {series: deadhead_workers_without_backup_key, values: 1x1500}
      - {series: deadhead_archive_lag_seconds, values: 0+60x1500}
      - {series: deadhead_archive_waiting_backups, values: 0x1500}
      - {series: deadhead_archive_failing, values: 1x1500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="DeadheadDown"}', value: 1}
          - {labels: '{alertname="DeadheadClusterBreakerTripped"}', value: 1}
          - {labels: '{alertname="DeadheadOwnerBreakerTripped"}', value: 1}
          - {labels: '{alertname="DeadheadTeamRulesBroken"}', value: 1}
          - {labels: '{alertname="DeadheadNoWorker"}', value: 1}
          - {labels: '{alertname="DeadheadBreakerTripped"}', value: 1}
          - {labels: '{alertname="DeadheadBudgetLow"}', value: 1}
          - {labels: '{alertname="DeadheadDeletionsBlocked"}', value: 1}
          - {labels: '{alertname="DeadheadDeletionsRefused"}', value: 1}
          - {labels: '{alertname="DeadheadBacklogOld"}', value: 1}
          - {labels: '{alertname="DeadheadClusterSilent"}', value: 1}
          - {labels: '{alertname="DeadheadJobsNeedAttention"}', value: 1}
          - {labels: '{alertname="DeadheadPoliciesDiffer"}', value: 1}
          - {labels: '{alertname="DeadheadLeftPaused"}', value: 1}
          - {labels: '{alertname="DeadheadEditNotAdopted"}', value: 1}
          - {labels: '{alertname="DeadheadLedgerLost"}', value: 1}
          - {labels: '{alertname="DeadheadRedisFilling"}', value: 1}
          - {labels: '{alertname="DeadheadRedisUnreplicated"}', value: 1}
          - {labels: '{alertname="DeadheadClockSkew"}', value: 1}
          - {labels: '{alertname="DeadheadNoBackupKey"}', value: 1}
          - {labels: '{alertname="DeadheadArchiveFailing"}', value: 1}
          - {labels: '{alertname="DeadheadArchiveBehind"}', value: 1}
  - name: the scrape has a label `cluster` of its own, and a healthy cluster must not hide a silent one
    interval: 1m
    input_series:
      - {series: 'deadhead_last_sync_timestamp_seconds{cluster="ops", exported_cluster="garden"}', values: 0+60x30}
      - {series: 'deadhead_last_sync_timestamp_seconds{cluster="ops", exported_cluster="edge"}', values: 0x30}
    alert_rule_test:
      - alertname: DeadheadClusterSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ops, exported_cluster: edge}
            exp_annotations: {summary: No watcher has heard from cluster edge lately. Its /readyz says why.}
