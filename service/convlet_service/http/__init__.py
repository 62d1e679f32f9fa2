"""The HTTP side of the front process."""
