"""Plain kernels that sum products: contraction, attention and recurrence."""
