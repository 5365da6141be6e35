"""Ops that reduce, scan, sort or normalise along axes."""
