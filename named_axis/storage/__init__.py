"""Checkpoints, their formats, and the migration of released pickles. Private."""
