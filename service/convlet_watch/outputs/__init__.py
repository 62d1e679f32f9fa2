"""Where the states go: standard output, MQTT and the metrics."""
