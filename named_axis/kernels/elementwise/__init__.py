"""Plain kernels that act on each element."""
