"""From the Graph's nodes to kernel steps: one module for each family of kernels."""
