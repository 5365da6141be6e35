"""Observing the calls of a model's modules."""
