"""The cases of ``benchmarks.blocks``, in a module for each family."""
