# Traces one request in a hundred, and each that its caller traces. Name your own collector here.
# The image needs the extra: --build-arg EXTRAS=tracing
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: convlet}
      spec:
        template:
          spec:
            containers:
              - name: convlet
                env:
                  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://otel-collector:4318"}
                  - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
                  - {name: OTEL_TRACES_SAMPLER_ARG, value: "0.01"}
