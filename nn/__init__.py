"""Flax NNX layers with named axes, and PyTorch's defaults, initialisation and parameter names."""

from ._state import BatchStat, Buffer, Param

__all__ = ["BatchStat", "Buffer", "Param"]
