# Sample Prometheus rules for the metrics of `shardjoin dashboard`, scraped as the job "shardjoin".
groups:
  - name: shardjoin
    rules:
      - alert: ShardjoinUnwatched
        expr: up{job="shardjoin"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The dashboard does not answer, so no other shardjoin alert can fire."

      - alert: ShardjoinJobFailed
        expr: shardjoin_job_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has failed. See shardjoin status, then resume it."

      - alert: ShardjoinJobStalled
        expr: shardjoin_job_stalled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The output of {{ $labels.name }} is held up. shardjoin status says by what."

      - alert: ShardjoinWatermarkBehind
        expr: shardjoin_watermark_lag_seconds > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is {{ $value | humanizeDuration }} behind the clock."

      - alert: ShardjoinFallingBehind
        expr: avg_over_time(shardjoin_job_falling_behind[5m]) > 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} falls ever further behind. shardjoin status says why."

      - alert: ShardjoinInputSilent
        expr: shardjoin_input_silent == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} gets no rows from {{ $labels.table }}. shardjoin status gives its path."

      - alert: ShardjoinNoSnapshot
        expr: >-
          time() - shardjoin_snapshot_timestamp_seconds > 600
          and on (name, state_dir) shardjoin_job_state{state=~"running|recovering"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has taken no snapshot for ten minutes, and so has published nothing."

      - alert: ShardjoinRestarting
        expr: increase(shardjoin_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} keeps recovering. See shardjoin logs."

      # Looking back keeps it firing between bad batches that come minutes apart.
      - alert: ShardjoinSettingRowsAside
        expr: max_over_time(shardjoin_job_setting_aside[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the recent rows of {{ $labels.name }} are late or rejected. See shardjoin status."

      - alert: ShardjoinPartitionFarAhead
        expr: shardjoin_partition_far_ahead == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Nearly all rows of {{ $labels.partition }} of {{ $labels.name }} have a time far ahead."

      # Row counts step back at a recovery, which rate() would take for a reset. delta() does not.
      - alert: ShardjoinRowsLeftOut
        expr: >-
          delta(shardjoin_late_rows_total[10m]) + delta(shardjoin_rejected_rows_total[10m])
          > 0.001 * clamp_min(delta(shardjoin_rows_in_total[10m]), 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than 0.1% of the rows of {{ $labels.name }} are late or rejected."

      - alert: ShardjoinNothingMatches
        expr: delta(shardjoin_join_matched_total[30m]) == 0 and delta(shardjoin_join_rows_total[30m]) > 10000
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No row has matched at {{ $labels.place }} for half an hour."
