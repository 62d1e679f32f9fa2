"""Measuring this CPU, and the schedules that suit it."""
