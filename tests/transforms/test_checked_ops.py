"""Under ``check_values``, every op refuses what it refuses eagerly, and nothing else."""

import ast
from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import Tensor, losses, nn
from named_axis.checks import deferred
from named_axis.checks.values import concrete
from named_axis.testing import assert_close
from tests.calls import floats, of_floats
from tests.losses import recipes as loss_recipes
from tests.named_axis import recipes as op_recipes
from tests.test_imports import sources

RECIPES = [*op_recipes.RECIPES, *loss_recipes.RECIPES]
REFUSALS = (IndexError, ValueError)
KEY = jax.random.key(0)


def outcome(f, *args):
    try:
        return f(*args)
    except REFUSALS as error:
        return error


def assert_same(f, checked, *args):
    """Whether both refuse the arguments. Either way, they have to agree."""
    expected = outcome(f, *args)
    found = outcome(checked, *args)
    if isinstance(expected, Exception) or isinstance(found, Exception):
        assert repr(found) == repr(expected)
        return True
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    return False


def spoilt(operands, values_each=3):
    """The operands, with one of them at a time full of a value that is often wrong."""
    for position, x in enumerate(operands):
        wrong = {"b": [False], "f": [-2.5, 0, np.nan], "c": [0]}.get(x.dtype.kind, [-1, 0, 99])
        for value in wrong[:values_each]:
            full = Tensor(np.full(x.array.shape, value, x.dtype), x.names)
            yield [*operands[:position], full, *operands[position + 1 :]]


def with_int_masks(operands):
    return [x.astype(int) if x.dtype == bool else x for x in operands]


def reads_values(recipe, operands, monkeypatch):
    """Whether the call hands a traced verdict to the hook. This compiles nothing."""
    verdicts = []
    with monkeypatch.context() as patch, deferred.checking():
        patch.setattr(deferred, "defer", lambda *args: verdicts.append(None))
        jax.eval_shape(lambda *xs: recipe(*xs), *operands)
    return bool(verdicts)


def eager_refusals(recipe, calls):
    """What the checks raise for known operands. The kernels are only traced, and that once."""
    outcomes = []
    with deferred.checking():
        jax.eval_shape(lambda: outcomes.extend(outcome(recipe, *xs) for xs in calls))
    return [each for each in outcomes if isinstance(each, Exception)]


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_an_op_agrees_with_its_eager_self(recipe, monkeypatch):
    operands = recipe.example()
    if "mask" in recipe.kwargs:
        operands = with_int_masks(operands)
    if reads_values(recipe, operands, monkeypatch):
        checked = na.check_values(recipe)
        assert not assert_same(recipe, checked, *operands)
        for wrong in spoilt(operands):
            assert_same(recipe, checked, *wrong)
    else:  # check_values would raise nothing.
        assert eager_refusals(recipe, list(spoilt(operands, 1))) == []


@pytest.mark.parametrize("name", ["resample_bilinear", "max_pool"])
def test_a_mapped_gradient_is_unchanged(name):
    """Between them, these kernels have derivative rules and while loops."""
    recipe = next(each for each in RECIPES if each.op.__name__ == name)

    def gradient(*operands):
        f = of_floats(recipe, operands)
        return na.value_and_grad(lambda xs: f(*xs)[0].square().sum())(floats(operands))

    pairs = [na.stack(pair, "pair") for pair in zip(*map(recipe.example, (0, 1)), strict=True)]
    mapped = na.vmap(gradient, "pair")
    assert_close(na.check_values(mapped)(*pairs), jax.jit(mapped)(*pairs))


def ints(values, names="i", dtype=int):
    return Tensor(np.asarray(values, dtype), names)


def reals(values, names="i"):
    return Tensor(np.float32(values), names)


ROW = reals([1, 2, 3])
LOGITS = reals(np.arange(9).reshape(3, 3), ("i", "class"))
SEQUENCE = reals(np.eye(3), ("t", "d"))
BAG = nn.EmbeddingBag({"vocab": 3}, {"embed": 2}, axis="i", rngs=nnx.Rngs(0))


def attend(**options):
    keys = SEQUENCE.rename("t", "s")
    return na.attention(SEQUENCE, keys, keys, feature="d", query_axis="t", key_axis="s", **options)


def append(used):
    cache = nn.KeyValueCache({"i": 4}, "i")
    cache.length.tensor = used
    return cache.append(ROW, ROW)


def ctc(labels, length=2):
    return losses.ctc_loss(LOGITS, "i", "class", labels, target_lengths=length)


def solve(scales):
    return na.linalg.inv(SEQUENCE.expand({**scales.shape, "t": 3, "d": 3}) * scales, ("t", "d"))


# A function of one operand, a value that it takes at the edge of its range, and one beyond that.
EDGES = {
    "narrow": (lambda v: ROW.narrow("i", v, 2), Tensor(1), Tensor(2)),
    "slice_scatter": (lambda v: ROW.slice_scatter(ROW, "i", v), Tensor(0), Tensor(-1)),
    "mask": (lambda v: ROW.masked_fill(v, 0), ints([0, 1, 1]), ints([0, -2, 3])),
    "additive mask": (lambda v: attend(mask=v), reals([1, 0, 1], "s"), reals([0, -np.inf, 0], "s")),
    "window": (lambda v: attend(causal=True, window=v), Tensor(1), Tensor(0)),
    "probability": (lambda v: ROW.dropout(v, KEY), Tensor(1.0), Tensor(1.1)),
    "bounds": (lambda v: ROW.hardtanh(v, 2), Tensor(2.0), Tensor(2.5)),
    "stored int": (
        lambda v: ints([1], dtype="i1").pad("i", 1, 0, value=v),
        Tensor(127),
        Tensor(128),
    ),
    "stored float": (lambda v: na.full_like(ROW, v, dtype="u1"), Tensor(255.5), Tensor(256.0)),
    "pad": (lambda v: ROW.pad("i", 1, 0, mode="reflect", value=v), Tensor(0), Tensor(1)),
    "argmax": (
        lambda v: v.argmax("i", skip_nonfinite=True),
        reals([np.nan, 1]),
        reals([np.nan, np.inf]),
    ),
    "randint": (lambda v: na.randint(KEY, {}, v, 3), Tensor(2), Tensor(3)),
    "randint's dtype": (
        lambda v: na.randint(KEY, {}, 0, v, dtype="i1"),
        Tensor(128),
        Tensor(129),
    ),
    "truncated_normal": (
        lambda v: na.truncated_normal(KEY, {}, v, 1),
        Tensor(0.5),
        Tensor(1.0),
    ),
    "categorical": (
        lambda v: na.categorical(KEY, v, "i"),
        reals([-np.inf, 0]),
        reals([-np.inf, -np.inf]),
    ),
    "singular": (solve, reals([[1, 2], [3, 4]], ("a", "b")), reals([[1, 2], [0, 0]], ("a", "b"))),
    "ignore_index": (
        lambda v: losses.cross_entropy(LOGITS, v, "class"),
        ints([-100, 2, 0]),
        ints([-100, -99, 0]),
    ),
    "masked label": (
        lambda v: losses.cross_entropy(LOGITS, ints([0, 9, 2]), "class", mask=v),
        ints([1, 0, 1]),
        ints([0, 1, 1]),
    ),
    "padded label": (lambda v: ctc(ints([1, 9], "l"), v), Tensor(1), Tensor(2)),
    "blank": (ctc, ints([1, 2], "l"), ints([1, 0], "l")),
    "length": (lambda v: ctc(ints([1, 2], "l"), v), Tensor(2), Tensor(3)),
    "offsets": (partial(BAG, ints([0, 1, 2])), ints([0, 3], "bag"), ints([0, 4], "bag")),
    "cache": (append, Tensor(1), Tensor(2)),
}


@pytest.mark.parametrize(("f", "good", "bad"), EDGES.values(), ids=EDGES)
def test_the_edge_of_a_range(f, good, bad):
    checked = na.check_values(f)
    assert not assert_same(f, checked, good)
    assert assert_same(f, checked, bad)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_labels_of_every_integer_dtype(dtype):
    def f(labels):
        return losses.cross_entropy(na.zeros({"i": 2, "class": 300}), labels, "class")

    limits = np.iinfo(dtype)
    checked = na.check_values(f)
    with jax.enable_x64(limits.bits == 64):
        assert not assert_same(f, checked, ints([0, min(limits.max, 299)], dtype=dtype))
        # The last is what -100, which is ignored, wraps round to.
        for label in (limits.min, limits.max, limits.max - 99):
            is_refused = assert_same(f, checked, ints([0, label], dtype=dtype))
            assert is_refused == (not 0 <= label < 300)


def test_a_check_that_reads_only_concrete_values_is_not_added_by_accident():
    """These need the numbers for a shape, a code path or a warning. Checks use ``readable``."""
    found = set()
    for source in sources().values():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef):
                names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
                if concrete.__name__ in names:
                    found.add(node.name)
    assert found == {
        *("_as_coefficient", "_guarded", "_resolve", "_true_positions", "_window_size"),
        *("categorical", "concrete_for_size", "from_the_end", "guarded", "nonzero", "readable"),
        "special_order",
    }
