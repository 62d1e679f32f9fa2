"""Requests, models and workers, with no knowledge of HTTP."""
