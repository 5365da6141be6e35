"""Atomic files, checkpoints and their format. Private."""
