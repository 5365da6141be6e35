"""Utilities for pytrees that contain Tensors or named variables. Private."""
