apiVersion: v1
kind: Service
metadata:
  name: convlet
  labels: {app.kubernetes.io/name: convlet}
spec:
  selector: {app.kubernetes.io/name: convlet}
  ports:
    - {name: http, port: 8000, targetPort: http}
