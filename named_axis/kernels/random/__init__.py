"""Plain kernels that draw random numbers."""
