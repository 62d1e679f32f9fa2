"""Reads the newest frame from each kind of camera source."""
