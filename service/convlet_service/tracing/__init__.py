"""OpenTelemetry traces, built in the front end from the times that workers report."""
