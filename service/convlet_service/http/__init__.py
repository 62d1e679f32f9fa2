"""The HTTP side of the front-end process."""
