"""Ops that read, write or search by index."""
