"""Results and gradients are the same to the next op as they are when copied to the host.

The copy honours any layout, and is what the other tests compare with PyTorch.
"""

import jax
import numpy as np
import pytest

import named_axis as na
from tests.calls import drawn_like, floats
from tests.helpers import close, t
from tests.seams.enlarged import RECIPES, enlarged

pytestmark = pytest.mark.optimised


def tensors(tree):
    return jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, na.Tensor))


def weights_for(xs):
    """A different factor for every element, so that no two can change places unseen."""
    rng = np.random.default_rng(0)
    return [na.Tensor(drawn_like(x.array, rng.standard_normal), x.names) for x in xs]


def weighted_sums(xs, weights):
    return [(x * weight).real.sum() for x, weight in zip(xs, weights, strict=True)]


def with_gradients(call):
    """The results of the call, and then the gradient with respect to each float operand."""

    def outputs(operands, cotangents):
        def loss(varied):
            replacements = iter(varied)
            results = call(*(next(replacements) if floats(x) else x for x in operands))
            return sum(weighted_sums(floats(results), cotangents)), results

        if not (cotangents and floats(operands)):
            return tensors(call(*operands))
        gradients, results = na.grad(loss, has_aux=True)(floats(operands))
        return tensors((results, gradients))

    return outputs


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_the_next_op_reads_what_the_host_does(recipe):
    call, operands = enlarged(recipe)
    arguments = operands, weights_for(floats(jax.eval_shape(call, *operands)))
    outputs = with_gradients(call)
    returned = jax.jit(outputs)(*arguments)
    copies = [np.asarray(y) for y in returned]

    for y, copy in zip(returned, copies, strict=True):
        np.testing.assert_array_equal(np.asarray(y * 1), copy * 1, "Read after the jit returned.")

    weights = weights_for(returned)
    fused = jax.jit(lambda xs, weights: weighted_sums(outputs(*xs), weights))(arguments, weights)
    for total, copy, weight in zip(fused, copies, weights, strict=True):
        terms = (copy.astype(np.complex128) * np.asarray(weight)).real
        # Rounding errors add up as a random walk does, and so would misplaced terms.
        allowed = 1e-3 * np.linalg.norm(terms[np.isfinite(terms)]) + 1e-4
        np.testing.assert_allclose(
            total.item(), terms.sum(), 0, allowed, err_msg="Read in the jit."
        )


def _hinted(x):
    return x.with_layout(("c", "r"))


HINTED = {
    "value": _hinted,
    "gradient": lambda x: na.grad(lambda w: (_hinted(w) * x).sum())(x),
    "tangent": lambda x: jax.jvp(_hinted, (x,), (x,))[1],
    "cotangent": lambda x: jax.vjp(_hinted, x)[1](x)[0],
    "second-order": lambda x: na.grad(
        lambda v: (na.grad(lambda w: (_hinted(w) ** 2).sum() / 2)(v) * x).sum()
    )(x),
}


@pytest.mark.parametrize("name", HINTED)
def test_a_layout_hint_does_not_escape(name, run):
    values = [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
    close(run(HINTED[name], t(values, "r c")) + 0, values)


def test_a_layout_hint_does_not_escape_from_backward():
    values = [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
    leaf = t(values, "r c").with_grad()
    (_hinted(leaf) * t(values, "r c")).sum().backward()
    close(leaf.grad + 0, values)
