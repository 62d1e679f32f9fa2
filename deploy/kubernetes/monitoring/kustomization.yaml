# For clusters that run the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod-monitor.yaml, rules.yaml]
# kube-prometheus-stack heeds only what is labelled with the name of its own Helm release.
