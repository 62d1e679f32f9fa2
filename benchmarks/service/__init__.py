"""Benchmarks of the whole service, over loopback HTTP."""
