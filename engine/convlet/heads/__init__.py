"""The end of a Graph: where its scores and its features are, and how it gives heat maps."""
