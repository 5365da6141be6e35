"""Tuned forms for accelerators. Importing a file attaches its forms to the plain kernels."""
