# promtool test rules rules_test.yml
# Each case has a server in trouble, `bad`, beside one that is near the line but well, `good`.
rule_files: [recording.yml, alerts.yml]
group_eval_order: [convlet-recording, convlet-alerts]

tests:
  - name: availability
    interval: 1m
    input_series:
      - {series: 'up{job="convlet",instance="bad"}', values: 0x20}
      - {series: 'up{job="convlet",instance="good"}', values: 1x8 0 1x10}
      - {series: 'up{job="convlet",instance="empty"}', values: 1x20}
      - {series: 'up{job="other",instance="other"}', values: 0x20}
      - {series: 'convlet_model_ready{job="convlet",instance="good",model="a"}', values: 1x20}
      - {series: 'convlet_model_ready{job="convlet",instance="good",model="b"}', values: 0x20}
      - {series: 'convlet_model_load_failed{instance="good",model="a"}', values: 0x8 1 1 0x9}
      - {series: 'convlet_model_load_failed{instance="bad",model="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 1m, alertname: ConvletDown, exp_alerts: []}
      - eval_time: 9m
        alertname: ConvletDown
        exp_alerts:
          - exp_labels: {job: convlet, instance: bad, severity: critical}
            exp_annotations: {summary: bad does not answer. Read its log.}
      - eval_time: 8m
        alertname: ConvletNoModel
        exp_alerts:
          - exp_labels: {job: convlet, instance: empty, severity: critical}
            exp_annotations: {summary: empty serves no model. GET /models says why.}
      - eval_time: 10m
        alertname: ConvletModelLoadFailed
        exp_alerts:
          - exp_labels: {instance: bad, model: b, severity: warning}
            exp_annotations: {summary: The newest files of b did not load on bad. GET /models says why.}

  - name: errors, of which a client's own do not count
    interval: 1m
    input_series:
      - {series: 'convlet_requests_total{instance="bad",status="200"}', values: 0+180x20}
      - {series: 'convlet_requests_total{instance="bad",status="503"}', values: 0+60x20}
      - {series: 'convlet_requests_total{instance="good",status="200"}', values: 0+60x20}
      - {series: 'convlet_requests_total{instance="good",status="415"}', values: 0+60x20}
      - {series: 'convlet_requests_total{instance="idle",status="200"}', values: 0x20}
      - {series: 'convlet_worker_restarts_total{instance="bad"}', values: 0+1x20}
      - {series: 'convlet_worker_restarts_total{instance="good"}', values: 7x10 8x10}
    promql_expr_test:
      - expr: instance:convlet_server_errors:ratio_rate5m + 0
        eval_time: 15m
        exp_samples:
          - {labels: '{instance="bad"}', value: 0.25}
          - {labels: '{instance="good"}', value: 0}
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvletServerErrors
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad fails 25% of requests. If with 503, add capacity."}
      - eval_time: 15m
        alertname: ConvletWorkersRestarting
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Workers keep ending on bad. Check its memory limit and its log.}

  - name: confidence, which may be low all along, dip a little, or rest on too few images
    interval: 1m
    input_series:
      - {series: 'convlet_top_score_count{instance="bad",model="a"}', values: 0+10x120}
      - {series: 'convlet_top_score_sum{instance="bad",model="a"}', values: 0+8x90 722+2x30}
      - {series: 'convlet_top_score_count{instance="good",model="a"}', values: 0+10x120}
      - {series: 'convlet_top_score_sum{instance="good",model="a"}', values: 0+8x90 726+6x30}
      - {series: 'convlet_top_score_count{instance="good",model="unsure"}', values: 0+10x120}
      - {series: 'convlet_top_score_sum{instance="good",model="unsure"}', values: 0+2x120}
      - {series: 'convlet_top_score_count{instance="idle",model="a"}', values: 0+10x90 900+0.5x30}
      - {series: 'convlet_top_score_sum{instance="idle",model="a"}', values: 0+8x90 720+0.1x30}
    alert_rule_test:
      - {eval_time: 90m, alertname: ConvletConfidenceFell, exp_alerts: []}
      - eval_time: 105m
        alertname: ConvletConfidenceFell
        exp_alerts:
          - exp_labels: {instance: bad, model: a, severity: warning}
            exp_annotations: {summary: a on bad is 25% as sure as it was. Look at what its camera sees.}

  - name: a blind camera, unlike a few blank frames, and for as long as it stays blind
    interval: 1m
    input_series:
      - {series: 'convlet_top_score_count{instance="bad",model="a"}', values: 0+12x300}
      - {series: 'convlet_blank_images_total{instance="bad",model="a"}', values: 0x30 3+3x270}
      - {series: 'convlet_top_score_count{instance="good",model="a"}', values: 0+12x300}
      - {series: 'convlet_blank_images_total{instance="good",model="a"}', values: 0x30 12x270}
      - {series: 'convlet_top_score_count{instance="idle",model="a"}', values: 0x35 1x265}
      - {series: 'convlet_blank_images_total{instance="idle",model="a"}', values: 0x35 1x265}
    alert_rule_test:
      - {eval_time: 30m, alertname: ConvletCameraBlind, exp_alerts: []}
      - eval_time: 45m
        alertname: ConvletCameraBlind
        exp_alerts: &blind
          - exp_labels: {instance: bad, model: a, severity: warning}
            exp_annotations: {summary: "25% of the images for a on bad are blank. Check its camera's lens and light."}
      - {eval_time: 300m, alertname: ConvletCameraBlind, exp_alerts: *blind}

  - name: unknown, which may be common all along, or rise a little
    interval: 1m
    input_series:
      - {series: 'convlet_top_score_count{instance="bad",model="a"}', values: 0+10x120}
      - {series: 'convlet_predictions_total{instance="bad",model="a",label="unknown"}', values: 0x90 8+8x30}
      - {series: 'convlet_top_score_count{instance="good",model="a"}', values: 0+10x120}
      - {series: 'convlet_predictions_total{instance="good",model="a",label="unknown"}', values: 0x90 2+2x30}
      - {series: 'convlet_predictions_total{instance="good",model="a",label="free"}', values: 0x90 8+8x30}
      - {series: 'convlet_top_score_count{instance="good",model="wildlife"}', values: 0+10x120}
      - {series: 'convlet_predictions_total{instance="good",model="wildlife",label="unknown"}', values: 0+9x120}
    alert_rule_test:
      - {eval_time: 90m, alertname: ConvletUnknownRose, exp_alerts: []}
      - eval_time: 105m
        alertname: ConvletUnknownRose
        exp_alerts:
          - exp_labels: {instance: bad, model: a, severity: warning}
            exp_annotations: {summary: 'a on bad answers "unknown" far more than it did. See whether its camera has moved, or teach it again.'}

  - name: latency
    interval: 1m
    input_series:
      - {series: 'convlet_request_duration_seconds_bucket{instance="bad",model="a",le="2.5"}', values: 0+90x20}
      - {series: 'convlet_request_duration_seconds_bucket{instance="bad",model="a",le="5"}', values: 0+100x20}
      - {series: 'convlet_request_duration_seconds_bucket{instance="bad",model="a",le="+Inf"}', values: 0+100x20}
      - {series: 'convlet_request_duration_seconds_bucket{instance="good",model="a",le="2.5"}', values: 0+995x20}
      - {series: 'convlet_request_duration_seconds_bucket{instance="good",model="a",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvletSlow
        exp_alerts:
          - exp_labels: {instance: bad, model: a, severity: warning}
            exp_annotations: {summary: a is slow on bad. The overview shows in which stage.}

  - name: the board, whose clock is rightly low while it is idle
    interval: 1m
    input_series:
      - {series: 'convlet_workers{instance="bad"}', values: 4x20}
      - {series: 'convlet_workers{instance="good"}', values: 4x20}
      - {series: 'convlet_workers{instance="idle"}', values: 4x20}
      - {series: 'convlet_workers_busy{instance="bad"}', values: 4x20}
      - {series: 'convlet_workers_busy{instance="good"}', values: 3x20}
      - {series: 'convlet_workers_busy{instance="idle"}', values: 0x20}
      - {series: 'convlet_cpu_frequency_hertz{instance="bad"}', values: 1200x20}
      - {series: 'convlet_cpu_frequency_hertz{instance="good"}', values: 1700x20}
      - {series: 'convlet_cpu_frequency_hertz{instance="idle"}', values: 600x20}
      - {series: 'convlet_cpu_max_frequency_hertz{instance="bad"}', values: 2400x20}
      - {series: 'convlet_cpu_max_frequency_hertz{instance="good"}', values: 2400x20}
      - {series: 'convlet_cpu_max_frequency_hertz{instance="idle"}', values: 2400x20}
      - {series: 'convlet_cpu_frequency_hertz{instance="good",cpu="63"}', values: 400x20}
      - {series: 'convlet_cpu_max_frequency_hertz{instance="good",cpu="63"}', values: 2400x20}
      - {series: 'convlet_undervoltage{instance="bad"}', values: 0x10 1 0x9}
      - {series: 'convlet_undervoltage{instance="good"}', values: 0x20}
      - {series: 'convlet_temperature_celsius{instance="bad",zone="0"}', values: 85x20}
      - {series: 'convlet_temperature_celsius{instance="bad",zone="1"}', values: 40x20}
      - {series: 'convlet_temperature_celsius{instance="good",zone="0"}', values: 79x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvletSaturated
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: The workers of bad are hardly ever free. Add capacity or quantise the model.}
      - eval_time: 15m
        alertname: ConvletBoardHot
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: bad is at 85 °C. Cool it better.}
      - eval_time: 15m
        alertname: ConvletUndervoltage
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad gets too little power, and slows down. Use a stronger supply."}
      - eval_time: 15m
        alertname: ConvletBoardThrottled
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: bad is busy at 50% of its clock. Check cooling and power.}
