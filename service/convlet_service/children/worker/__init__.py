"""The worker process: it decodes, resizes and runs whatever the front sends, one job at a time."""
