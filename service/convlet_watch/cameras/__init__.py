"""A source in, its newest frames out."""
