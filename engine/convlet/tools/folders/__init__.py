"""Writing model folders, and replacing them."""
