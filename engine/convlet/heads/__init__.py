"""Analyses the end of a Graph to find its scores and features, and to build heat maps."""
