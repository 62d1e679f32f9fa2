apiVersion: apps/v1
kind: Deployment
metadata:
  name: convlet
  labels: {app.kubernetes.io/name: convlet}
spec: # no `replicas`: that number is the autoscaler's
  selector:
    matchLabels: {app.kubernetes.io/name: convlet}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: convlet}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would arrive as CONVLET_* variables
      terminationGracePeriodSeconds: 40 # the lame-duck time, the drain's 25 s, and some to spare
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: convlet}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Other hub models need somewhere to be written, and that volume hides the image's own.
        - name: copy-default-model
          image: convlet:0.1.0
          command: [cp, -R, /var/lib/convlet/., /hub]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: hub, mountPath: /hub}
      containers:
        - name: convlet
          image: convlet:0.1.0 # name your registry in an overlay
          ports:
            - {name: http, containerPort: 8000}
          env:
            # Keeps serving after SIGTERM until every node has dropped this pod from its routes.
            - {name: CONVLET_LAME_DUCK, value: "10"}
          resources: # the pool and the memory budgets follow the limits
            requests: {cpu: "1", memory: 1Gi} # all of it, so that a full node spares this pod
            limits: {cpu: "2", memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: plans, mountPath: /var/cache/convlet}
            - {name: hub, mountPath: /var/lib/convlet}
      volumes:
        - name: hub
          emptyDir: {}
        - name: plans
          emptyDir: {}
