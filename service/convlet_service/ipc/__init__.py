"""How the front and its children talk."""
