"""A transformer's forward and backward pass, beside the JAX one would write by hand."""

import jax

import named_axis as na
from benchmarks import _functional
from benchmarks.harness import agree, compare

if __name__ == "__main__":
    named = _functional.inputs(layers=4)
    plain = _functional.positional(named)
    ours = jax.jit(na.value_and_grad(_functional.named_loss))
    theirs = jax.jit(jax.value_and_grad(_functional.jax_loss))
    compare(
        "4 layers, width 256, 4 heads, 16x128 tokens",
        lambda: ours(*named),
        {"hand-written JAX": lambda: theirs(*plain)},
        {"hand-written JAX": 0.8},
        check=lambda a, b: agree(_functional.positional(a), b),
    )
