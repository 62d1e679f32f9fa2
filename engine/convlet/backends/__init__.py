"""A Graph in, a plan out, and the running of that plan, for each kind of device."""
