"""Which models are served: compiling them, watching their folders and swapping versions."""
