"""The server that classifies: asking it, and running one where watch.toml names none."""
