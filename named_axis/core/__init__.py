"""Axis names, the base of ``Tensor``, and ``apply``, which runs a kernel."""
