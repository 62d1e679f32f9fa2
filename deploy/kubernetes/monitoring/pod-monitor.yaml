apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: convlet
  labels: {app.kubernetes.io/name: convlet, release: kube-prometheus-stack}
spec:
  jobLabel: app.kubernetes.io/name # job="convlet", which the alerts go by
  selector:
    matchLabels: {app.kubernetes.io/name: convlet}
  podMetricsEndpoints:
    - {port: http, interval: 15s}
