"""Ops that sum products: contraction, attention and recurrence."""
