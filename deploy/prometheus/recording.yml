groups:
  - name: convlet-recording
    rules:
      - record: instance:convlet_requests:rate5m
        expr: sum by (job, instance) (rate(convlet_requests_total[5m]))

      # A status has no series until it first occurs, so "no errors" needs its own zero.
      - record: instance:convlet_server_errors:ratio_rate5m
        expr: |
          (
            sum by (job, instance) (rate(convlet_requests_total{status=~"5.."}[5m]))
            or 0 * instance:convlet_requests:rate5m
          ) / (instance:convlet_requests:rate5m > 0)

      - record: instance_model:convlet_request_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, model, le) (rate(convlet_request_duration_seconds_bucket[5m])))

      # A handful of images says nothing about confidence.
      - record: instance_model:convlet_top_score:mean10m
        expr: |
          sum by (job, instance, model) (increase(convlet_top_score_sum[10m]))
          / (sum by (job, instance, model) (increase(convlet_top_score_count[10m])) >= 8)

      - record: instance_model:convlet_blank_images:ratio10m
        expr: |
          sum by (job, instance, model) (increase(convlet_blank_images_total[10m]))
          / (sum by (job, instance, model) (increase(convlet_top_score_count[10m])) >= 3)

      # Only models that have the class "unknown" have this series.
      - record: instance_model:convlet_unknown:ratio10m
        expr: |
          sum by (job, instance, model) (increase(convlet_predictions_total{label=~"(?i)unknown"}[10m]))
          / (sum by (job, instance, model) (increase(convlet_top_score_count[10m])) >= 8)

      - record: instance:convlet_workers_busy:ratio_avg5m
        expr: avg_over_time(convlet_workers_busy[5m]) / convlet_workers

      # The best core at its best, since an idle one lowers its clock, also between requests.
      - record: instance:convlet_cpu_frequency:ratio_max5m
        expr: |
          max by (job, instance) (
            max_over_time(convlet_cpu_frequency_hertz[5m]) / convlet_cpu_max_frequency_hertz)
