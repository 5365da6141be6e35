"""``nn.generate`` with every kind of state, against plain loops, and on bad input."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, Tensor, nn
from tests.helpers import rand

AXES = dict(axis="time", vocab="vocab")
PROMPT = Tensor([[1, 2], [4, 5]], ("batch", "time"))
TABLE = rand(old=3, new=3, vocab=3, phase=2)


def count(tokens, state):
    return ((tokens + 1) % 10).one_hot("vocab", 10), state


def generate(step=count, prompt=PROMPT, state=None, **options):
    return nn.generate(step, prompt, state, **{**AXES, "steps": 4, **options})


def listed(result):
    return [each.to_list() for each in result]


def delayed(tokens, state):
    """Logits from the token before the last two, which reaches ``older`` only after two steps."""
    table, older, old, calls = state
    new = tokens[{"time": -1}]
    logits = table[{"old": older, "new": new, "phase": calls % 2}]
    assert (table.names, calls.names) == (TABLE.names, ()), "These must not gain the beam axis."
    return logits, (table * 1, old, new, calls + 1)


def likeliest_text(first, steps):
    log_p = TABLE.log_softmax("vocab").to_numpy("old", "new", "phase", "vocab")

    def score(text):
        row = [0, 0, first, *text]
        return sum(log_p[row[i], row[i + 2], i % 2, row[i + 3]] for i in range(steps))

    return list(max(itertools.product(range(3), repeat=steps), key=score))


@pytest.mark.parametrize("shape", [{"time": 1}, {"beam": 3, "time": 1, "batch": 3}])
def test_enough_beams_find_the_likeliest_text_of_a_recurrent_model(shape):
    firsts = np.arange(1, 1 + np.prod([*shape.values()])).reshape([*shape.values()]) % 3
    prompt = Tensor(firsts, tuple(shape))
    zeros = na.zeros_like(prompt[{"time": 0}])
    tokens, lengths = generate(delayed, prompt, (TABLE, zeros, zeros, Tensor(0)), steps=5, beams=81)
    assert (tokens.names, lengths.shape) == (prompt.names, zeros.shape)
    rows = tokens.to_numpy(*zeros.names, "time").reshape(-1, 5).tolist()
    assert rows == [likeliest_text(first, 5) for first in firsts.flat]


@pytest.mark.parametrize("beams", [1, 2])
def test_the_loop_stops_once_every_row_has_ended(beams):
    calls = []

    def step(tokens, state):
        jax.debug.callback(lambda: calls.append(1))
        return count(tokens, state)[0] * 50, state

    tokens, lengths = generate(step, steps=50, end=np.array([7, 4]), beams=beams, length_penalty=0)
    assert tokens.to_list() == [[3, 4] + [7] * 48, [6, 7] + [7] * 48]
    assert lengths.to_list() == [2, 2]
    jax.effects_barrier()
    assert len(calls) == (2 if beams == 1 else 5)  # The second beam counts from 0 to its own end.


def test_each_row_and_position_gets_its_own_draw():
    probabilities = np.array([0.5, 0.3, 0.15, 0.05])

    def step(tokens, state):
        return Tensor(np.log(probabilities), "vocab").expand({**tokens.shape, "vocab": 4}), state

    prompt = na.zeros({"batch": 4000, "time": 1}, dtype="uint8")
    tokens, _ = generate(step, prompt, steps=2, key=jax.random.key(0), temperature=2, top_k=3)
    pairs = np.bincount(tokens.to_numpy("batch", "time") @ [4, 1], minlength=16) / 4000
    each = np.sqrt(probabilities) * [1, 1, 1, 0]
    np.testing.assert_allclose(pairs, np.outer(each, each).ravel() / each.sum() ** 2, atol=0.02)


@pytest.fixture(scope="module")
def attend():
    rope = dict(axis="time", rope=True, weight_init=jax.nn.initializers.normal(1))
    return nn.MultiheadAttention({"vocab": 6}, 1, **rope, rngs=nnx.Rngs(0))


def cached(tokens, state, **options):
    attend, cache = state
    return attend(tokens.one_hot("vocab", 6), causal=True, cache=cache, **options), state


def test_an_eager_call_traces_twice_compiles_once_and_changes_nothing(attend, compilations):
    shapes = []

    def step(tokens, state):
        shapes.append((tokens.shape, state[1].keys.tensor.names))
        assert "beam" not in state[0].out_proj.weight.tensor.names
        return cached(tokens, state)

    cache = attend.init_cache({"batch": 2, "time": 5})
    state, other = (attend, cache), PROMPT - 1
    first = generate(step, PROMPT, state, beams=2)
    compilations.clear()
    shapes.clear()
    second = generate(step, other, state, beams=2)
    assert not compilations
    assert [(dict(shape), "beam" in names) for shape, names in shapes] == [
        (dict(batch=2, time=2), False),
        (dict(batch=2, beam=2, time=1), True),
    ]
    assert listed(first) != listed(second)
    assert cache.length.tensor.item() == 0
    assert not cache.keys.tensor.to_numpy().any()


@pytest.mark.parametrize("beams", [1, 2])
def test_a_recorded_network_takes_any_batch_and_prompt(beams, tmp_path):
    def run(prompt):
        return generate(prompt=prompt, end=7, pad=0, beams=beams, repetition_penalty=1.1)

    na.record(run, PROMPT, dynamic=("batch", "time")).save(tmp_path / "network")
    prompt = Tensor([[0, 0, 1], [0, 3, 4], [9, 9, 6]], ("batch", "time"))
    found = na.Network.load(tmp_path / "network").run(prompt).output
    assert listed(found) == [[[2, 3, 4, 5], [5, 6, 7, 0], [7, 0, 0, 0]], [4, 3, 1]]


@pytest.mark.parametrize("options", [{}, {"beams": 2}, {"key": jax.random.key(0)}])
def test_logits_that_are_no_distribution_spoil_their_row(options):
    def run(prompt, bad):
        def step(tokens, state):
            logits = na.where(count(tokens, state)[0] == 1, 0.0, -jnp.inf)
            return na.where(tokens == 4, bad, logits), state

        return generate(step, prompt, end=7, pad=4, **options)  # An ended row reads a 4 too.

    compiled = jax.jit(run)
    for bad in (np.nan, np.inf, -np.inf):
        assert listed(compiled(PROMPT, bad)) == [[[-1] * 4, [6, 7, 4, 4]], [-1, 2]]
    with pytest.raises(ValueError, match="generate got logits with NaN"):
        run(PROMPT, np.nan)


def test_check_values_raises_for_nan_logits():
    run = na.check_values(lambda x: generate(lambda t, s: (count(t, s)[0] * x, s)))
    assert listed(run(Tensor(1.0)))[0] == [[3, 4, 5, 6], [6, 7, 8, 9]]
    with pytest.raises(ValueError, match="generate got logits with NaN"):
        run(Tensor(np.nan))


def test_a_cache_has_to_hold_the_text(attend):
    def run(capacity, steps, used=0):
        cache = attend.init_cache({"batch": 2, "time": capacity})
        cache.length.tensor = Tensor(used)
        return generate(cached, state=(attend, cache), steps=steps)

    with pytest.raises(IndexError, match="capacity of 1"):
        run(1, 1)
    with pytest.raises(IndexError, match=r"needs 6 positions .* capacity of 5\."):
        jax.jit(lambda: run(5, 5))()
    with pytest.raises(IndexError, match=r"needs 5 positions .* capacity of 5 and holds 1"):
        run(5, 4, used=1)
    assert jax.jit(lambda used: run(5, 4, used))(1)[1].to_list() == [-1, -1]


def test_beams_follow_a_window_and_rows_of_their_own_length(attend):
    def left_padded(tokens, state):
        mask = Tensor([[True] * 11, [False] + [True] * 10], ("batch", "time"))
        return cached(tokens, state, window=3, mask=mask)

    def right_padded(tokens, state):
        logits, state = cached(tokens, state, window=3)
        if tokens.extent("time") == 1:
            return logits, state
        lengths = Tensor([3, 2], "batch")
        state[1].crop(lengths)
        return logits.gather("time", lengths - 1), state

    def run(step, second_row, **options):
        prompt = Tensor([[1, 2, 3], second_row], ("batch", "time"))
        cache = attend.init_cache({"batch": 2, "time": 11}, **options)
        return listed(generate(step, prompt, (attend, cache), steps=9, beams=3))

    assert run(right_padded, [4, 5, 0], window=3) == run(left_padded, [0, 4, 5])


def test_a_cache_has_to_be_in_the_state(attend):
    cache = attend.init_cache({"batch": 2, "time": 5})
    with pytest.raises(Exception, match="to be in the state"):
        generate(lambda tokens, _: (cached(tokens, (attend, cache))[0], None))
    assert cache.length.tensor.item() == 0


def returning(f):
    return dict(step=lambda tokens, state: (f(count(tokens, state)[0]), state))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(beams=0), ValueError, "beams"),
        (dict(steps=0), ValueError, "steps"),
        (dict(end=[3, 10]), ValueError, "end=10, which is outside the vocabulary"),
        (dict(end=3, pad=-1), ValueError, "pad=-1, which is outside the vocabulary"),
        (dict(end=1.5), TypeError, "end"),
        (dict(beams=2, key=jax.random.key(0)), ValueError, "cannot sample with beams"),
        (dict(repetition_penalty=0), ValueError, "repetition_penalty"),
        (dict(length_penalty=np.nan), ValueError, "length_penalty"),
        (dict(temperature=-1), ValueError, "temperature"),
        (dict(top_p=2), ValueError, "top_p"),
        (dict(top_k=0), ValueError, "top_k"),
        (dict(prompt=Tensor(np.zeros(0, int), "time")), ValueError, "empty prompt"),
        (dict(prompt=Tensor([1.0], "time")), TypeError, "prompt"),
        (dict(axis="tiem"), AxisError, "tiem"),
        (dict(vocab="word"), AxisError, "They need 'word'"),
        (returning(lambda x: x.sum("batch")), AxisError, "the axes of the tokens"),
        (returning(lambda x: x.unsqueeze("head")), AxisError, "the axes of the tokens"),
        (returning(lambda x: x.pad("time", 0, 3)), AxisError, "the axes of the tokens"),
        (returning(lambda x: x.astype(int)), TypeError, "float logits"),
        (dict(step=lambda tokens, state: count(tokens, state)[0]), TypeError, "a pair"),
        (dict(step=lambda tokens, _: count(tokens, tokens)), AxisError, "keep the state's shapes"),
        (dict(step=lambda t, _: count(t, t.array.sum()), beams=2), TypeError, "Make it a Tensor"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        generate(**options)
