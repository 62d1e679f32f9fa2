"""Turns a model's name into an open, compiled plan. `prepare.py` has the steps in order."""
