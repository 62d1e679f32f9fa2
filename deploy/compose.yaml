# docker compose -f deploy/compose.yaml up
name: convlet

x-common: &common
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates by itself, so a log cannot fill a board's card

services:
  convlet:
    <<: *common
    image: convlet
    build: ..
    pull_policy: never # built here if it is missing
    ports: ["8000:8000"]
    environment:
      CONVLET_API_KEY: ${CONVLET_API_KEY:-}
      # On a Raspberry Pi 5, set this to fast: half the arithmetic and the memory traffic, and
      # nearly the same scores. Unset, each model has its folder's precision, or else exact.
      CONVLET_PRECISION: ${CONVLET_PRECISION:-}
    read_only: true
    volumes: ["plans:/var/cache/convlet", "hub:/var/lib/convlet"] # hub starts with the image's model
    stop_grace_period: 30s # longer than the lame-duck time and the drain together

  prometheus:
    <<: *common
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=1GB
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]

  grafana:
    <<: *common
    image: grafana/grafana:12.3.1
    depends_on: [prometheus]
    ports: ["${GRAFANA_ADDRESS:-127.0.0.1}:3000:3000"]
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  grafana:
  hub:
  metrics:
  plans:
