"""Making and checking models: evaluate, quantize and teach."""
