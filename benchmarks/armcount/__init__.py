"""Counts the arm64 instructions of one inference under qemu, and models their cycles."""
