# Example rules for Prometheus. docs/reference/monitoring.md has the metrics. They expect the scrape job to be named pico.
groups:
  - name: pico
    rules:
      - alert: PicoMetricsAbsent
        expr: absent(pico_ready)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No node of Pico reports metrics, so its other alerts cannot fire"}
      # The second half finds a node under any job's name, until an hour after its last metrics.
      - alert: PicoNodeDown
        expr: up{job="pico"} == 0 or (up == 0 and on (job, instance) count_over_time(pico_ready[1h]))
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped: it is down or still starting, or it refuses the token"}
      - alert: PicoNodeNotReady
        expr: pico_ready == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} takes no appends; its log says why"}
      - alert: PicoStorageFailing
        expr: pico_storage_failing == 1
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Requests from {{ $labels.instance }} to its storage fail or hang; appends stop once its memory is spent"}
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
      - alert: PicoOverMemory
        expr: process_resident_memory_bytes > on (job, instance) pico_memory_limit_bytes
        for: 5m
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.instance }} uses more than its --memory; raise that, or give the node fewer connections or partitions"}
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
      # Up to 40 s is normal.
      - alert: PicoJournalBehind
        expr: pico_journal_lag_seconds > 60
        for: 2m
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.instance }} cannot store its changes to the metadata, so a restore would lack them"}
      - alert: PicoUpkeepBehind
        expr: min_over_time(pico_upkeep_backlog{work!="purging"}[1h]) > 10000
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.instance }} has been behind with {{ $labels.work }} for an hour"}
      - alert: PicoGroupFallingBehind
        expr: sum by (job, group) (pico_group_lag) > 100000 and sum by (job, group) (pico_group_lag) > sum by (job, group) (pico_group_lag offset 15m)
        for: 15m
        labels: {severity: warn}
        annotations: {summary: "Group {{ $labels.group }} is {{ $value }} offsets behind, and losing ground"}
      - alert: PicoGroupLagUnknown
        expr: pico_ready == 1 unless pico_group_lag_age_seconds < 600
        for: 10m
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.instance }} cannot read the lag of groups, so sums of lag leave its partitions out"}
      - alert: PicoCertificateExpires
        expr: pico_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warn}
        annotations: {summary: "The TLS certificate of {{ $labels.instance }} expires in less than 14 days"}
