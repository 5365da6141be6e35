"""Positional ``jax.numpy`` code that knows no names. Private."""
