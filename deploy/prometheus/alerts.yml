groups:
  - name: convlet-alerts
    rules:
      - alert: ConvletDown
        expr: up{job="convlet"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read its log."

      - alert: ConvletNoModel
        expr: up{job="convlet"} == 1 unless on (job, instance) convlet_model_ready == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves no model. GET /models says why."

      - alert: ConvletServerErrors
        expr: instance:convlet_server_errors:ratio_rate5m > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of requests. If with 503, add capacity."

      - alert: ConvletModelLoadFailed
        expr: convlet_model_load_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest files of {{ $labels.model }} did not load on {{ $labels.instance }}. GET /models says why."

      # A fifth, so that it also finds one blind camera among four that share a model.
      - alert: ConvletCameraBlind
        expr: instance_model:convlet_blank_images:ratio10m > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the images for {{ $labels.model }} on {{ $labels.instance }} are blank. Check its camera's lens and light."

      # Against the day before, since some models rightly answer "unknown" most of the time.
      - alert: ConvletUnknownRose
        expr: |
          instance_model:convlet_unknown:ratio10m
          - avg_over_time(instance_model:convlet_unknown:ratio10m[1d] offset 20m) > 0.3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} answers \"unknown\" far more than it did. See whether its camera has moved, or teach it again."

      # Against the hour before, so that it fits any model, and a slow drift does not fire it.
      - alert: ConvletConfidenceFell
        expr: |
          instance_model:convlet_top_score:mean10m
          / avg_over_time(instance_model:convlet_top_score:mean10m[1h] offset 20m) < 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} as sure as it was. Look at what its camera sees."

      - alert: ConvletSlow
        expr: instance_model:convlet_request_duration_seconds:p99_5m > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is slow on {{ $labels.instance }}. The overview shows in which stage."

      - alert: ConvletSaturated
        expr: instance:convlet_workers_busy:ratio_avg5m > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.instance }} are hardly ever free. Add capacity or quantise the model."

      - alert: ConvletWorkersRestarting
        expr: increase(convlet_worker_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Workers keep ending on {{ $labels.instance }}. Check its memory limit and its log."

      - alert: ConvletBoardHot
        expr: max by (job, instance) (convlet_temperature_celsius) > 80
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value }} °C. Cool it better."

      - alert: ConvletUndervoltage
        expr: max_over_time(convlet_undervoltage[15m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gets too little power, and slows down. Use a stronger supply."

      # A busy server holds about 70% of one core's boost clock. A Raspberry Pi reports only the
      # clock that was asked for, so there the two alerts above are the signs of throttling.
      - alert: ConvletBoardThrottled
        expr: |
          instance:convlet_cpu_frequency:ratio_max5m < 0.6
          and on (job, instance) instance:convlet_workers_busy:ratio_avg5m > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is busy at {{ $value | humanizePercentage }} of its clock. Check cooling and power."
