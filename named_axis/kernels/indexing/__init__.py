"""Plain kernels that read, write or search by index."""
