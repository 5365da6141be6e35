"""The forms of semiring products, distances, softmax, sorting, draws and losses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import losses
from named_axis.kernels.cpu import (
    distances,
    draws,
    normalising,
    semirings,
    softmax,
    sorting,
    unscaled,
    vocabularies,
)
from named_axis.kernels.gpu import reductions as gpu
from named_axis.semirings import BOOLEAN, LOG, MAX_MIN, MAX_PLUS, MIN_PLUS
from tests.forms.cases import Case, assert_agrees_with_the_plain_kernel, awkward, half
from tests.helpers import INF, rand


def over(semiring):
    return lambda a, b: a.contract(b, "k", semiring)


def with_winners(semiring):
    return lambda a, b: a.contract_with_argmax(b, "k", semiring)


def log_with_underflow(a, b):
    """One term is so small that the matrix product of exponentials cannot be used."""
    return over(LOG)(a.at[{"i": 0, "k": 0}].add(200), b.at[{"k": 0, "j": 0}].add(-200))


def first_row_hidden(x):
    return x.at[{"h": 0}].set(-INF)


def both_sorts(x):
    return x.sort("h"), x.argsort("w", True)


def both_ends(axis, k):
    return lambda x: (x.top_k(axis, k), x.top_k(axis, k, largest=False))


def as_ints(x):
    return (x * 99).astype("int16")


def linear_losses(x, weight, bias):
    """A label in the first chunk, one that is ignored, and one where the last two overlap."""
    labels = na.Tensor([0, -100, 200], "n")
    return losses.linear_cross_entropy_with_logits(
        x, weight, bias, "e", labels, "v", class_weight=abs(bias), label_smoothing=0.2
    )


PLUS_MIN = na.Semiring(jnp.add, jnp.minimum, 0, INF)
NOT_COMMUTATIVE = na.Semiring(jnp.add, lambda a, b: a * jnp.sin(b), 0, 1)

MATRICES = [dict(n=3, i=3, k=7), dict(n=3, k=7, j=5)]
NARROW = [dict(i=5, k=7), dict(k=7, j=2)]
POINTS = [dict(n=2, i=5, k=3), dict(n=2, k=3, j=2)]
HEAD = [dict(n=3, e=2), dict(e=2, v=300), dict(v=300)]
IMAGES = [dict(n=4, c=2, h=6, w=4)]

CASES = [
    # Semirings.
    Case(semirings.in_term_blocks, over(LOG), MATRICES, block=2, prepare=awkward),
    Case(semirings.in_term_blocks, over(PLUS_MIN), MATRICES, block=3),
    Case(
        semirings.in_term_blocks,
        with_winners(MAX_MIN),
        MATRICES,
        within=(semirings.by_running_winners,),
        block=2,
        prepare=awkward,
    ),
    Case(semirings.general_in_tiles, over(PLUS_MIN), MATRICES, block=30),
    Case(semirings.general_in_tiles, over(NOT_COMMUTATIVE), NARROW, block=4),
    Case(semirings.log_in_tiles, log_with_underflow, MATRICES, block=30),
    Case(semirings.by_running_best, over(MAX_PLUS), MATRICES, block=1, prepare=awkward),
    Case(semirings.by_running_winners, with_winners(MAX_PLUS), MATRICES, block=1, prepare=awkward),
    Case(semirings.by_vector, over(MIN_PLUS), [dict(i=4, k=11), dict(k=11)], block=2),
    Case(gpu.best_in_large_tiles, over(MAX_PLUS), MATRICES, block=15, prepare=awkward),
    Case(gpu.winners_in_large_tiles, with_winners(MAX_PLUS), MATRICES, block=15, prepare=awkward),
    Case(gpu.general_in_large_tiles, over(PLUS_MIN), MATRICES, block=70),
    Case(gpu.log_in_large_tiles, log_with_underflow, MATRICES, block=70),
    # Distances.
    Case(distances.cdist_in_blocks, lambda a, b: a.cdist(b, "k", 3), POINTS, block=24),
    Case(gpu.cdist_in_large_blocks, lambda a, b: a.cdist(b, "k", 1), POINTS, block=24),
    Case(
        distances.manhattan_by_rows,
        lambda a, b: a.cdist(b, "k", 1),
        POINTS,
        block=2,
        prepare=awkward,
    ),
    # Norms and products.
    Case(normalising.centring_in_place, lambda x: (x.layer_norm("h"), x.var("w")), IMAGES),
    Case(normalising.centring_in_place, lambda x: x.moments(("t", "c")), [dict(t=5, g=2, c=3)]),
    Case(normalising.plain_sums_first, lambda x: (x.layer_norm("h"), x.rms_norm("w")), IMAGES),
    Case(normalising.plain_sums_first, lambda x: x.moments(("t", "c")), [dict(t=5, g=2, c=3)]),
    Case(normalising.held_residual, lambda x: (x.layer_norm("h"), x.rms_norm("w")), IMAGES),
    Case(unscaled.unscaled_squares_first, lambda x: (x.normalize("h"), x.norm("w")), IMAGES),
    Case(
        unscaled.unscaled_distances_first,
        lambda a, b: a.cdist(b, "k"),
        [dict(i=26, k=3), dict(k=3, j=2)],
    ),
    Case(unscaled.unscaled_product_first, lambda x: x.prod(("c", "w")), IMAGES),
    # Softmax.
    Case(softmax.log_softmax_by_autodiff, lambda x: x.log_softmax("h"), IMAGES),
    Case(
        softmax.log_softmax_by_autodiff,
        lambda x: x.log_softmax("h"),
        IMAGES,
        prepare=first_row_hidden,
    ),
    # Sorting.
    Case(sorting.argsort_by_counting, both_sorts, IMAGES, prepare=awkward),
    Case(sorting.packed_argsort, both_sorts, IMAGES, prepare=awkward),
    Case(
        sorting.packed_argsort,
        lambda x: (x.argsort("t"), half(x).argsort("t", True)),
        [dict(t=70_000)],
    ),
    Case(sorting.packed_argsort, lambda x: as_ints(x).argsort("t", True), [dict(t=300)]),
    Case(sorting.top_k_by_maxima, both_ends("w", 4), IMAGES, prepare=awkward),
    Case(sorting.top_k_of_runs, both_ends("h", 3), IMAGES, prepare=awkward),
    Case(sorting.top_k_of_runs, lambda x: (x, half(x).top_k("t", 9)[1]), [dict(t=2000)]),
    Case(
        sorting.top_k_of_runs, both_ends("t", 5), [dict(n=3, t=67, c=2)], block=3, prepare=awkward
    ),
    Case(sorting.top_k_of_ints, lambda x: both_ends("t", 99)(as_ints(x)), [dict(t=300, n=2)]),
    # Draws.
    Case(
        draws.flat_draw,
        lambda x: x * na.bernoulli(jax.random.key(0), 0.5, x.shape),
        [dict(a=3, b=4)],
    ),
    Case(
        sorting.quantile_by_bisection,
        lambda x, p: na.categorical(jax.random.key(0), x.round(), "v", top_p=p.sigmoid()),
        [dict(v=9, n=200), dict(n=200)],
    ),
    # Losses.
    Case(vocabularies.vocabulary_in_chunks, linear_losses, HEAD, block=1),
    Case(gpu.vocabulary_in_large_chunks, linear_losses, HEAD, block=1),
    Case(
        gpu.vocabulary_in_large_chunks, linear_losses, HEAD, block=1, prepare=half, tolerance=0.02
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_form_agrees_with_the_plain_kernel(case):
    assert_agrees_with_the_plain_kernel(case)


@pytest.mark.parametrize("largest", [True, False])
def test_the_plain_top_k_gives_ties_to_the_first_and_counts_nan_as_largest(largest):
    x = awkward(rand(n=8, t=6))
    keys = np.nan_to_num(x.to_numpy(), nan=99, neginf=-99)
    expected = np.argsort(-keys if largest else keys, axis=1, kind="stable")[:, :3]
    with na.portable():
        _, positions = x.top_k("t", 3, largest=largest)
    np.testing.assert_array_equal(positions.to_numpy(), expected)


def test_the_plain_products_of_logs_and_booleans_are_matrix_products():
    a, b = rand(i=3, k=7), rand(1, k=7, j=5)
    left, right = a.to_numpy()[:, :, None], b.to_numpy()

    def both(a, b):
        return over(LOG)(a, b), over(BOOLEAN)(a > 0.5, b > 0.5)

    with na.portable():
        logs, booleans = jax.jit(both)(a, b)
        program = str(jax.make_jaxpr(both)(a, b))
    np.testing.assert_allclose(logs.to_numpy(), np.logaddexp.reduce(left + right, 1), rtol=1e-5)
    np.testing.assert_array_equal(booleans.to_numpy(), ((left > 0.5) & (right > 0.5)).any(1))
    assert program.count("dot_general") == 2
    assert "custom_vmap" not in program


def test_a_large_max_plus_is_right_and_not_compiled_for_one_core():
    """XLA marks a loop that it makes into one serial function."""
    a, b = rand(i=512, k=64), rand(1, k=64, j=512)
    compiled = jax.jit(over(MAX_PLUS)).lower(a, b).compile()
    assert "xla_cpu_small_call" not in compiled.as_text()
    expected = [(row[:, None] + b.to_numpy()).max(0) for row in a.to_numpy()]
    np.testing.assert_array_equal(compiled(a, b).to_numpy(), expected)


def test_the_number_of_terms_may_be_symbolic():
    def products(a, b):
        a, b = na.Tensor(a, ("i", "k")), na.Tensor(b, ("k", "j"))
        best, winners = with_winners(MAX_PLUS)(a, b)
        return over(PLUS_MIN)(a, b).array, best.array, winners["k"].array

    (k,) = jax.export.symbolic_shape("k")
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((3, k), (k, 5))]
    a, b = rand(i=3, k=7).to_numpy(), rand(1, k=7, j=5).to_numpy()
    sums, best, winners = jax.export.export(jax.jit(products))(*shapes).call(a, b)
    np.testing.assert_allclose(sums, np.minimum(a[:, :, None], b).sum(1), rtol=1e-5)
    np.testing.assert_array_equal(best, (a[:, :, None] + b).max(1))
    np.testing.assert_array_equal(winners, (a[:, :, None] + b).argmax(1))
