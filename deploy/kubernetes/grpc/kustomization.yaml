# Adds gRPC on port 8081. The image needs the extra: --build-arg EXTRAS=grpc
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: convlet}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: {name: grpc, containerPort: 8081}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: CONVLET_GRPC_PORT, value: "8081"}
  - target: {kind: Service, name: convlet}
    patch: |
      - op: add
        path: /spec/ports/-
        value: {name: grpc, port: 8081, targetPort: grpc, appProtocol: kubernetes.io/h2c}
