"""Benchmarks. Run them from the repository root, as in `python -m benchmarks.service.compare`."""
