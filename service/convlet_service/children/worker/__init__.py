"""The worker process: it decodes, resizes and runs images, one job at a time."""
