apiVersion: 1
providers:
  - name: Convlet
    type: file
    options:
      path: /etc/grafana/dashboards
