"""Tuned forms for the CPU. Importing a file attaches its forms to the plain kernels."""
