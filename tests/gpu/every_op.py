"""Every op, loss and layer in float32, with its gradient."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax

from named_axis.testing import assert_close
from tests.calls import floats, of_floats
from tests.gpu.comparing import as_on_a_gpu, on_the_cpu, with_gradients
from tests.gpu.report import summary
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops
from tests.nn import recipes as layers

_SMALL_ONE_IN = 40
_IN_A_LINE = 40


def _error_in(recipe):
    def run(*operands):
        return recipe(*operands), with_gradients(of_floats(recipe, operands), *floats(operands))

    try:
        operands = recipe.example()
        # With the default precision, the GPU would round to TF32.
        with jax.default_matmul_precision("highest"):
            with as_on_a_gpu():
                found = jax.jit(run)(*operands)
            assert_close(found, on_the_cpu(run, *operands), rtol=1e-4, atol=1e-4)
    except Exception as error:
        return AssertionError(f"{recipe}: {summary(error)}")
    return None


def _check(recipes):
    """Most of the time goes on compiling, which threads do side by side."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        errors = list(filter(None, pool.map(_error_in, recipes)))
    if errors:
        raise ExceptionGroup("Some calls disagree.", errors)
    return f"{len(recipes)} calls agree"


def checks(small):
    for kind, table in {"Layers": layers, "Losses": losses, "Ops": ops}.items():
        recipes = table.RECIPES[::_SMALL_ONE_IN] if small else table.RECIPES
        for start in range(0, len(recipes), _IN_A_LINE):
            some = recipes[start : start + _IN_A_LINE]
            yield f"{kind} from {some[0]} to {some[-1]}", partial(_check, some)
