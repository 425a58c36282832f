"""Label propagation by context-guided diffusion."""
