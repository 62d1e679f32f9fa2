"""OpenTelemetry traces, made in the front from the times that workers send with each answer."""
