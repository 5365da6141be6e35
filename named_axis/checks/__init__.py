"""Checks of arguments and values, eager and deferred, and of data from outside."""
