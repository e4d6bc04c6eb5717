# Unit tests of the example alerts, for promtool test rules. Each lists all the alerts that fire at a time.
rule_files: [../../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy node, beside another program that is down
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x30}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x30}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x30}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x30}
      - {series: 'up{job="web", instance="w"}', values: 0+0x30}
      - {series: 'pico_journal_lag_seconds{job="pico", instance="a"}', values: 41+0x30}
      - {series: 'pico_tls_certificate_expiry_timestamp_seconds{job="pico", instance="a"}', values: 2000000+0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
  - name: nothing is scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PicoMetricsAbsent"}', value: 1}
  - name: a node that has never answered
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 0+0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PicoMetricsAbsent"}', value: 1}
          - {labels: '{alertname="PicoNodeDown", instance="a"}', value: 1}
  - name: one node of two goes down, under another job name
    interval: 1m
    input_series:
      - {series: 'up{job="streams", instance="a"}', values: 1+0x9}
      - {series: 'pico_ready{job="streams", instance="a"}', values: 1+0x9}
      - {series: 'pico_shards{job="streams", instance="a"}', values: 512+0x9}
      - {series: 'pico_group_lag_age_seconds{job="streams", instance="a"}', values: 0+0x9}
      - {series: 'up{job="streams", instance="b"}', values: 1 1 0+0x7}
      - {series: 'pico_ready{job="streams", instance="b"}', values: 1 1 stale}
      - {series: 'pico_shards{job="streams", instance="b"}', values: 512 512 stale}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="PicoNodeDown", instance="b"}', value: 1}
          - {labels: '{alertname="PicoShardsUnserved"}', value: 1}
  - name: a node is not ready
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x5}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 0+0x5}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x5}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PicoNodeNotReady", instance="a"}', value: 1}
  - name: lag cannot be read
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x20}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x20}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x20}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0 0 stale}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PicoGroupLagUnknown", instance="a"}', value: 1}
  - name: a group falls behind
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x35}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x35}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x35}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x35}
      - {series: 'pico_group_lag{job="pico", instance="a", group="g"}', values: 200000+1000x35}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PicoGroupFallingBehind"}', value: 1}
  - name: a group catches up, while shards bring its lag from one node to another
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x35}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x35}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x35}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x35}
      - {series: 'pico_group_lag{job="pico", instance="a", group="g"}', values: 200000+0x19 900000-1000x15}
      - {series: 'pico_group_lag{job="pico", instance="b", group="g"}', values: 800000+0x19 stale}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 34m
        exp_samples: []
  - name: the journal falls behind
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x5}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x5}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x5}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x5}
      - {series: 'pico_journal_lag_seconds{job="pico", instance="a"}', values: 10+60x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PicoJournalBehind", instance="a"}', value: 1}
  - name: a certificate is about to expire
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x1}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x1}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x1}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x1}
      - {series: 'pico_tls_certificate_expiry_timestamp_seconds{job="pico", instance="a"}', values: 86400+0x1}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PicoCertificateExpires", instance="a"}', value: 1}
  - name: the store, the database and upkeep are in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="pico", instance="a"}', values: 1+0x20}
      - {series: 'pico_ready{job="pico", instance="a"}', values: 1+0x20}
      - {series: 'pico_shards{job="pico", instance="a"}', values: 1024+0x20}
      - {series: 'pico_group_lag_age_seconds{job="pico", instance="a"}', values: 0+0x20}
      - {series: 'pico_log_acknowledgement_seconds_bucket{job="pico", instance="a", le="1"}', values: 0+0x20}
      - {series: 'pico_log_acknowledgement_seconds_bucket{job="pico", instance="a", le="2"}', values: 0+60x20}
      - {series: 'pico_log_acknowledgement_seconds_bucket{job="pico", instance="a", le="+Inf"}', values: 0+60x20}
      - {series: 'pico_storage_failing{job="pico", instance="a"}', values: 1+0x20}
      - {series: 'pico_log_waiting_writers{job="pico", instance="a"}', values: 3+0x20}
      - {series: 'process_resident_memory_bytes{job="pico", instance="a"}', values: 600+0x20}
      - {series: 'pico_memory_limit_bytes{job="pico", instance="a"}', values: 500+0x20}
      - {series: 'process_resident_memory_bytes{job="pico", instance="b"}', values: 400+0x20}
      - {series: 'pico_memory_limit_bytes{job="pico", instance="b"}', values: 500+0x20}
      - {series: 'pico_store_errors_total{job="pico", instance="a"}', values: 0+5x20}
      - {series: 'pico_store_request_duration_seconds_count{job="pico", instance="a"}', values: 0+60x20}
      - {series: 'pico_database_errors_total{job="pico", instance="a"}', values: 0+5x20}
      - {series: 'pico_upkeep_backlog{job="pico", instance="a", work="merging"}', values: 20000+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PicoSlowAcknowledgements", instance="a"}', value: 1}
          - {labels: '{alertname="PicoStorageFailing", instance="a"}', value: 1}
          - {labels: '{alertname="PicoWritersWaiting", instance="a"}', value: 1}
          - {labels: '{alertname="PicoOverMemory", instance="a"}', value: 1}
          - {labels: '{alertname="PicoStoreErrors", instance="a"}', value: 1}
          - {labels: '{alertname="PicoDatabaseErrors", instance="a"}', value: 1}
          - {labels: '{alertname="PicoUpkeepBehind", instance="a"}', value: 1}
