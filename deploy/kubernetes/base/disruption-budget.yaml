apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: convlet
  labels: {app.kubernetes.io/name: convlet}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: convlet}
