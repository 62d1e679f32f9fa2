apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: convlet
  labels: {app.kubernetes.io/name: convlet}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: convlet}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        # Of the request, so this is half of the limit.
        target: {type: Utilization, averageUtilization: 100}
