# Example rules for Prometheus. docs/monitoring.md has the metrics.
groups:
  - name: pico
    rules:
      - alert: PicoNodeNotReady
        expr: pico_ready == 0 or up{job="pico"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} takes no appends; its /ready says why"}
      - alert: PicoShardsUnserved
        expr: sum by (job) (pico_shards) < 1024
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Only {{ $value }} of 1024 shards have a node"}
      - alert: PicoSlowAcknowledgements
        expr: histogram_quantile(0.99, rate(pico_log_acknowledgement_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.instance }} takes over a second to acknowledge; look at its store and its database"}
      - alert: PicoWritersWaiting
        expr: min_over_time(pico_log_waiting_writers[5m]) > 0
        labels: {severity: warn}
        annotations: {summary: "Checkpoints on {{ $labels.instance }} do not keep up with its writers"}
      - alert: PicoStoreErrors
        expr: >
          sum by (instance) (rate(pico_store_errors_total[5m]))
          > 0.01 * sum by (instance) (rate(pico_store_request_duration_seconds_count[5m]))
        for: 10m
        labels: {severity: warn}
        annotations: {summary: "Over 1% of the calls to the store from {{ $labels.instance }} fail, in spite of their retries"}
      - alert: PicoDatabaseErrors
        expr: sum by (instance) (rate(pico_database_errors_total[2m])) > 0
        for: 10m
        labels: {severity: warn}
        annotations: {summary: "The database keeps failing calls from {{ $labels.instance }}"}
      - alert: PicoUpkeepBehind
        expr: min_over_time(pico_upkeep_backlog{work!="purging"}[1h]) > 10000
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.instance }} has been behind with {{ $labels.work }} for an hour"}
      - alert: PicoGroupFallingBehind
        expr: sum by (job, group) (pico_group_lag) > 100000 and sum by (job, group) (delta(pico_group_lag[15m])) > 0
        for: 15m
        labels: {severity: warn}
        annotations: {summary: "Group {{ $labels.group }} is {{ $value }} offsets behind, and losing ground"}
