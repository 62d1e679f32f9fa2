"""Turns frames into debounced sensor states."""
