"""Ops that slide a window or resample: convolution, pooling and resizing."""
