"""Each tuned form, forced at a small size, gives the value and gradient of its reference."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest

from named_axis import Tensor, losses
from named_axis.kernels import lowering
from named_axis.testing import assert_close
from tests.helpers import rand

FORMS = {name: form for name, form in vars(lowering).items() if isinstance(form, lowering.Form)}


class Case(NamedTuple):
    """A call in which a form is valid."""

    form: str
    call: Callable
    shapes: list[dict]
    """The call gets a random Tensor of each, and is differentiated with respect to all."""
    within: tuple[str, ...] = ()
    """The forms through which alone this one is reached."""
    block: int | None = None
    """A block small enough that the form's loop takes several steps, the last one short."""


def linear_losses(x, weight, bias):
    """A label in the first chunk, one that is ignored, and one where the last two overlap."""
    labels = Tensor([0, -100, 200], "n")
    return losses.linear_cross_entropy_with_logits(
        x, weight, bias, "e", labels, "v", class_weight=abs(bias), label_smoothing=0.2
    )


CASES = [
    # Products.
    Case(
        "FOLDED_PRODUCT",
        lambda a, b: a.contract(b, ("k", "l")),
        [dict(i=2, n=2, k=3, j=2, l=2), dict(l=2, o=3, n=2, k=3)],
    ),
    Case("ROW_PRODUCT", lambda a, b: a.contract(b, "k"), [dict(i=1, k=3), dict(o=2, p=3, k=3)]),
    # Draws.
    Case("FLAT_DRAW", lambda x: x.dropout(0.5, key=jax.random.key(0)), [dict(a=3, b=4)]),
    # Losses.
    Case(
        "VOCABULARY_CHUNKS", linear_losses, [dict(n=3, e=2), dict(e=2, v=300), dict(v=300)], block=1
    ),
    # Recurrent layers.
]


def value_and_gradient(case, forms):
    """The case as a function of its operands, with only these forms in use."""

    def loss(*operands):
        value = case.call(*operands)
        leaves = [x for x in jax.tree.leaves(value) if jnp.issubdtype(x.dtype, jnp.floating)]
        return sum(jnp.sin(x).sum() for x in leaves), value

    def run(operands):
        with lowering.force(*(FORMS[name] for name in forms), block=case.block):
            gradient, value = jax.grad(lambda xs: loss(*xs), has_aux=True)(operands)
        return value, gradient

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.form)
def test_a_form_agrees_with_the_reference(case):
    operands = [rand(seed, **shape) for seed, shape in enumerate(case.shapes)]
    tuned = value_and_gradient(case, (*case.within, case.form))
    without = value_and_gradient(case, case.within)
    reference = value_and_gradient(case, ())
    assert str(jax.make_jaxpr(tuned)(operands)) != str(jax.make_jaxpr(without)(operands))
    found, expected = jax.jit(lambda xs: (tuned(xs), reference(xs)))(operands)
    assert_close(found, expected, rtol=1e-5, atol=1e-5)


def test_every_form_has_a_case():
    assert {case.form for case in CASES} == set(FORMS)
