global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: convlet # the alerts go by this name
    static_configs:
      - targets: ["convlet:8000"] # add other boards here, each as host:port
