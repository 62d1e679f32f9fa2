"""The Open Inference Protocol over gRPC: a converter in front of `core/`."""
