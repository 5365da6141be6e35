"""The ops, one file a family. Each resolves names, checks arguments and calls a kernel."""
