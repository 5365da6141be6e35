"""The four models of ``benchmarks.tutorial``, in a module for each library."""
