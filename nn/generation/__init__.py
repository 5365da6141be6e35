"""Generating tokens from a model: the loop, the searches, and the state that they carry."""
