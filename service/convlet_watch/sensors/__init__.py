"""Frames in, steady states out."""
