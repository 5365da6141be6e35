"""``make gpu``: checks and benchmarks on an accelerator, with nothing but this interpreter."""
