"""A name in, an open plan out. `prepare.py` has the steps in order."""
