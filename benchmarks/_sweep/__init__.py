"""The rows of ``benchmarks.sweep``: how they grow, and their peers."""
