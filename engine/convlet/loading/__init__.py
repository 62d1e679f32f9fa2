"""A model's name in, an open plan out."""
