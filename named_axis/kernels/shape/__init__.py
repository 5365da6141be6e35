"""Plain kernels that rearrange elements."""
