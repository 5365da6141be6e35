"""Decoding with a cache, against one pass over the whole text."""

import pickle
from functools import cache as memoized

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, Tensor, nn
from named_axis.testing import assert_close
from tests.helpers import rand

E = {"e": 4}
X = rand(t=9, n=2, e=4)
PADDING = Tensor(np.arange(9) >= np.array([[0], [2]]), ("n", "t"))


@memoized
def attention():
    return nn.MultiheadAttention(E, 2, axis="t", kv_heads=1, rope=True, rngs=nnx.Rngs(0))


def ints(*values):
    return Tensor(np.int32(values), "n")


def in_chunks(call, x, counts):
    starts = np.cumsum([0, *counts[:-1]]).tolist()
    pieces = [call(x.narrow("t", *span)) for span in zip(starts, counts, strict=True)]
    return na.concat(pieces, "t")


def filled(count, **options):
    """A cache whose keys are ten times their row, plus their position."""
    cache = nn.KeyValueCache({"n": 2, "t": 8}, "t", **options)
    new = Tensor(np.arange(count) + np.float32([[0], [10]]), ("n", "t"))
    cache.append(new, new)
    return cache


def mean_of_visible(cache, count=1):
    """Append keys of 100, and attend evenly, as attention of a user's own does."""
    new = na.full({"n": cache.keys.tensor.extent("n"), "t": count}, 100.0)
    visible = dict(causal=True, offset=cache.offset, window=cache.window)
    k, v = (x.unsqueeze("d") for x in cache.append(new, new))
    q = 0 * new.unsqueeze("d")
    y = na.attention(q, k, v, feature="d", query_axis="t", key_axis="t", **visible)
    return y[{"t": 0, "d": 0}]


@pytest.mark.parametrize(
    ("options", "rollback"),
    [
        (dict(causal=True, window=3, mask=PADDING), 0),
        (dict(window=(2, 0), bias=rand(head=2, t=9)), 1),
    ],
)
def test_a_window_gives_the_whole_pass_in_chunks_of_any_size(options, rollback):
    @jax.jit
    def both(layer):
        cache = layer.init_cache({"n": 2, "t": 1000}, window=3, rollback=rollback)
        steps = in_chunks(lambda x: layer(x, cache=cache, **options), X, [1, 5, 1, 2])
        return steps, layer(X, **options), cache

    steps, whole, cache = both(attention())
    assert_close(steps, whole, atol=1e-5)
    assert cache.keys.tensor.extent("t") == 3 + rollback


@pytest.mark.parametrize("window", [None, 3])
def test_rows_of_a_stack_go_on_from_their_own_lengths(window):
    def make(rngs):
        return nn.TransformerDecoderLayer(E, 2, 4, axis="t", rope=True, dropout=0, rngs=rngs)

    lengths = ints(5, 2)
    rest = Tensor([[5, 6], [2, 3]], ("n", "t"))

    @jax.jit
    def both(stack):
        def call(x, cache=None):
            return stack(x, X, causal=True, window=window, cache=cache)

        def step(cache, x):
            return cache, call(x.unsqueeze("t"), cache).squeeze("t")

        cache = stack.init_cache({"n": 2, "t": 7}, window=window, rollback=3)
        call(
            na.where(na.arange("t", 9).expand(PADDING.shape) < lengths, X, 7.0)[{"t": slice(5)}],
            cache,
        )
        cache.crop(lengths)
        cache, steps = na.scan(step, "t")(cache, X.gather("t", rest))
        return steps, call(X).gather("t", rest), cache.length.tensor

    steps, whole, length = both(nn.Stack(make, {"layer": 2}, rngs=nnx.Rngs(0)))
    assert_close(steps, whole, atol=1e-5)
    assert length.to_list() == [7, 4]


def test_a_row_sees_only_its_own_length_without_causal():
    @jax.jit
    def both(layer):
        cache = layer.init_cache({"n": 2, "t": 9})
        layer(X, cache=cache)
        cache.crop(ints(8, 3))
        last = Tensor([[8], [3]], ("n", "t"))
        return layer(X.gather("t", last), cache=cache), layer(X, causal=True).gather("t", last)

    assert_close(*both(attention()), atol=1e-5)


def test_crop_and_reorder_move_the_lengths_with_the_rows():
    cache = filled(6, window=3)
    cache.crop(ints(5, 0))
    cache.reorder("n", [1, 0])
    cache = pickle.loads(pickle.dumps(cache))
    assert_close(mean_of_visible(cache), Tensor([100, (3 + 4 + 100) / 3], "n"))
    assert_close(mean_of_visible(cache), Tensor([100, (4 + 200) / 3], "n"))
    cache.reorder("n", [1])
    assert (cache.length.tensor.to_list(), cache.oldest.tensor.to_list()) == ([7], [4])


def test_reorder_takes_an_index_for_each_row():
    cache = nn.KeyValueCache({"beam": 2, "t": 1, "n": 2}, "t")
    new = rand(n=2, beam=2, t=1)
    cache.append(new, -new)
    index = np.array([[1, 1], [1, 0]])
    nnx.jit(lambda cache: cache.reorder("beam", Tensor(index, ("n", "beam"))))(cache)
    expected = np.take_along_axis(new.to_numpy("n", "beam", "t"), index[..., None], 1)
    np.testing.assert_array_equal(cache.values.tensor.to_numpy("n", "beam", "t"), -expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda cache: cache.crop(7), IndexError, "keep 7 of 6"),
        (lambda cache: cache.crop(ints(5, 4)), IndexError, "keep 4 of 6.*rollback"),
        (lambda cache: cache.crop(-1), ValueError, "length"),
        (lambda cache: cache.crop(1.5), TypeError, "length"),
        (lambda cache: cache.crop(Tensor([5], "t")), AxisError, "a length"),
        (lambda cache: cache.reorder("t", [0]), AxisError, "reorder"),
        (lambda cache: cache.reorder("n", [0, 2]), IndexError, "2"),
        (lambda cache: cache.align(PADDING, 4), IndexError, "span the whole text"),
    ],
)
def test_a_bad_argument_changes_nothing(change, error, message):
    cache = filled(6, window=3)
    with pytest.raises(error, match=message):
        change(cache)
    assert cache.length.tensor.item() == 6
    assert cache.keys.tensor.to_list() == [[3, 4, 5], [13, 14, 15]]


def test_crops_add_up_against_a_window():
    cache = filled(6, window=3)
    cache.crop(5)
    with pytest.raises(IndexError, match="dropped"):
        cache.crop(4)


@pytest.mark.parametrize(("window", "bad", "count"), [(None, 7, 1), (3, 4, 1), (3, -1, 2)])
def test_a_bad_traced_crop_gives_nan_in_its_row(window, bad, count):
    @jax.jit
    def crop_and_attend(cache, lengths):
        cache.crop(lengths)
        return mean_of_visible(cache, count), cache

    y, cache = crop_and_attend(filled(6, window=window), ints(6, bad))
    assert y.isnan().to_list() == [False, True]
    with pytest.raises(IndexError, match="invalid length"):
        mean_of_visible(cache)


def test_a_traced_mask_that_ends_before_the_text_gives_nan():
    @jax.jit
    def attend(layer):
        cache = layer.init_cache({"n": 2}, window=3)
        return layer(X, causal=True, window=3, cache=cache, mask=PADDING.narrow("t", 0, 3))

    assert np.isnan(attend(attention()).to_numpy("t", "n", "e")[-1]).all()


def test_a_call_that_raises_restores_every_layer():
    def fail(x):
        raise RuntimeError("in the norm")

    @jax.jit
    def attempt():
        layer = nn.TransformerEncoderLayer(E, 2, 4, axis="t", dropout=0, rngs=nnx.Rngs(0))
        encoder = nn.TransformerEncoder(layer, 2, norm=fail)
        caches = encoder.init_cache({"n": 2}, window=3)
        for window in (None, 2, (3, 0)):
            with pytest.raises(ValueError, match="needs causal=True and window=3"):
                encoder(X, causal=True, window=window, cache=caches)
        with pytest.raises(RuntimeError, match="in the norm"):
            encoder(X, causal=True, window=3, cache=caches)
        return caches

    assert not any(np.any(leaf) for leaf in jax.tree.leaves(attempt()))


def test_beams_go_on_past_a_window():
    table = nn.Embedding({"v": 11}, E, rngs=nnx.Rngs(0))
    layer = attention()

    def step(tokens, cache):
        return table.attend(3 * layer(table(tokens), causal=True, window=3, cache=cache)), cache

    def search(**options):
        prompt = Tensor([[1, 2, 3, 4], [5, 3, 2, 7]], ("n", "t"))
        cache = layer.init_cache({"n": 2, "t": 9}, **options)
        return nn.generate(step, prompt, cache, axis="t", vocab="v", steps=5, beams=2)[0]

    assert_close(*jax.jit(lambda: (search(window=3), search()))())


def test_a_traced_crop_is_checked_under_check_values():
    with pytest.raises(IndexError, match="keep 7 of 6"):
        na.check_values(lambda cache, length: cache.crop(length))(filled(6, window=3), ints(6, 7))
