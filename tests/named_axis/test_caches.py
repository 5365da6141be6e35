"""Nothing that is kept between calls outlives the values that it was made from."""

import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from flax.core import FrozenDict

import named_axis as na
from named_axis.core.apply import apply
from named_axis.core.base import plan_of
from tests.helpers import INF, close, t

X = t([[1.0, 2.0], [3.0, 4.0]], "batch i")


def test_a_lifted_module_is_read_on_every_call(run):
    layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    lifted = na.lift(layer, ["i"], "o")
    product = X.to_numpy() @ np.asarray(layer.kernel[...])
    close(run(lambda x: lifted(x), X), product)
    layer.bias[...] += 10
    close(run(lambda x: lifted(x), X), product + 10)
    close(run(na.lift(layer, ["i"], "o"), X), product + 10)


def test_a_lifted_closure_is_read_on_every_call(run):
    factors = [2]
    lifted = na.lift(lambda x: x * factors[0], ["i"], "i")
    for factors[0] in (2, 3):
        close(run(lambda x: lifted(x), X), X.to_numpy() * factors[0])


def test_a_function_given_to_one_of_jaxs_is_read_on_every_call():
    factors = [2]
    lifted = na.lift(jnp.pad, ["i"], "i")

    def scaled(row, widths, axis, options):
        return row * factors[0]

    for factors[0] in (2, 3):
        close(lifted(t([1.0]), pad_width=0, mode=scaled), factors)


def test_backward_goes_through_a_lifted_function_as_it_was_called():
    factors = np.array([2, 3], np.float32)
    lifted = na.lift(lambda x, s: (x * factors * s, x.argmax(), x**2), ["i", ()], [("i",), (), "i"])
    w = X.with_grad()
    scaled, position, _ = lifted(w, 10**10)
    scaled.block_until_ready()
    factors += 5
    scaled.sum().backward()
    close(w.grad, [[2e10, 3e10]] * 2)
    assert not position.requires_grad
    with pytest.raises(TypeError, match="lose the gradient"):
        jax.jit(lambda s: lifted(w, s))(1.0)


def test_lift_frees_what_a_closure_holds():
    def use():
        table = jnp.ones(2)
        w = X.with_grad()
        na.lift(lambda x: x * table, ["i"], "i")(w).sum().backward()
        return weakref.ref(table)

    table = use()
    gc.collect()
    assert table() is None


def test_a_lifted_jax_function_is_one_compiled_program(compilations):
    x = na.ones({"batch": 3, "i": 13})
    compilations.clear()
    for _ in range(2):
        na.lift(jnp.fft.irfft, ["i"], "k")(x, n=24, norm="ortho")
    assert len(compilations) == 1


@pytest.mark.parametrize("wrap", [lambda k: k, lambda k: (0, (k,))], ids=["bare", "nested"])
def test_equal_static_values_of_different_types_get_their_own_programs(run, wrap):
    def kernel(x, *, k):
        return jnp.full_like(x, len(repr(k)))

    for k in map(wrap, [100000, 1e5, 1, True, 1.0, np.float32(1), 0.0, -0.0]):
        result = run(lambda x, k=k: apply(kernel, (), x, k=k), na.Tensor(0))
        assert result.item() == len(repr(k))


@pytest.mark.parametrize("f", [lambda x, k: x * k, jnp.clip], ids=["own", "jax"])
def test_a_lifted_option_keeps_its_type(run, f):
    name = "min" if f is jnp.clip else "k"
    for k in (100000, 1e5):
        result = run(lambda x, k=k: na.lift(f, [()], ())(x, **{name: k}), t([3]))
        assert result.dtype == jnp.result_type(k)
        close(result, f(np.array([3]), **{name: k}))


def test_a_semiring_is_read_on_every_call(run, compilations):
    numbers = [1.0]
    table = np.zeros(3, np.float32)
    semiring = na.Semiring(jnp.maximum, lambda a, b: a + b + numbers[0] + table.sum(), -INF, 0)
    by_array = na.Semiring(jnp.maximum, lambda a, b: a + b + jnp.sum(table), -INF, 0)

    def both(x):
        return [x.contract(x, "i", each) for each in (semiring, by_array)]

    for numbers[0], table[0] in [(1.0, 0), (1.0001, 2)]:
        first, second = run(lambda x: both(x), t([1.0, 2.0]))
        close(first, 4 + numbers[0] + table[0])
        close(second, 4 + table[0])
    both(t([1.0, 2.0]))
    compilations.clear()
    both(t([3.0, 2.0]))
    assert not compilations


def test_a_semiring_frees_a_large_table():
    def use():
        table = jnp.arange(2.0**15)
        semiring = na.Semiring(jnp.maximum, lambda a, b: a + b + table.max(), -INF, 0)
        w = t([1.0, 2.0]).with_grad()
        best = w.contract(w, "i", semiring)
        close(best, 3 + 2**15)
        best.backward()
        close(w.grad, [0, 2])
        return weakref.ref(table)

    table = use()
    gc.collect()
    assert table() is None


def test_a_semiring_may_read_a_traced_value():
    def soft_maximum(heat):
        semiring = na.Semiring(
            lambda a, b: heat * jnp.logaddexp(a / heat, b / heat), jnp.add, -INF, 0
        )
        return t([0.0, 0.0]).contract(t([0.0, 0.0]), "i", semiring)

    close(jax.jit(soft_maximum)(2.0), 2 * math.log(2))


def test_a_semiring_of_bools_does_not_answer_for_an_equal_one_of_ints():
    bools = t([False, True])
    bools.contract_with_argmax(bools, "i", na.Semiring(jnp.add, jnp.multiply, False, True))
    with pytest.raises(ValueError, match="blends"):
        X.contract_with_argmax(X, "i", na.Semiring(jnp.add, jnp.multiply, 0, 1))


def test_equal_mappings_of_axes_keep_their_orders():
    for order in (("batch", "i"), ("i", "batch")):
        plan = plan_of("op", [X], FrozenDict(dict.fromkeys(order)))
        assert plan.axes == tuple(map(X.names.index, order))


READS = {
    "gather": lambda w, ids: w.gather("i", ids),
    "indexing": lambda w, ids: w[{"i": ids}],
    "at": lambda w, ids: w * na.zeros(w.shape).at[{"i": ids}].set(1),
    "constructor": lambda w, ids: w.gather("i", na.Tensor(ids, "k")),
    "NumPy leaf": lambda w, ids: w.gather("i", jax.tree.map(lambda _: ids, t([0, 0], "k"))),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_buffer_is_read_at_the_call(read):
    def loss(w):
        ids = np.array([0, 1], np.int32)
        total = read(w, ids).sum()
        ids += 2
        return total

    w = t([1.0, 2.0, 3.0, 4.0]).with_grad()
    loss(w).backward()
    close(w.grad, [1, 1, 0, 0])
    close(jax.jit(na.grad(loss))(w.detach()), [1, 1, 0, 0])


def test_a_buffer_is_read_at_the_call_by_what_makes_tensors(run):
    def make():
        ids = np.array([0, 1], np.int32)
        one = np.array(1, np.int32)
        made = [
            na.bincount(ids, "i", 3),
            t([1, 1]).scatter_add("i", ids, "k", 3),
            na.from_strided(ids, {"i": 2}, [1]),
            na.linspace("i", 0, one, 2),
            na.full({"i": 1}, one),
            na.randint(jax.random.key(0), {"i": 1}, one, 2),
        ]
        ids += 1
        one -= 100
        return made

    assert [x.to_list() for x in run(make)] == [[1, 1, 0], [1, 1, 0], [0, 1], [0, 1], [1], [1]]


def in_threads(work, count=4):
    start = threading.Barrier(count)

    def together(_):
        start.wait()
        return work()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(together, range(count)))


def test_threads_accumulate_every_gradient():
    w = t([1.0]).with_grad()
    in_threads(lambda: [(w * 2).sum().backward() for _ in range(500)])
    close(w.grad, [4000])


def test_one_thread_gets_a_shared_graph():
    w = t([1.0]).with_grad()

    def attempt(shared):
        try:
            shared.sum().backward()
        except ValueError as error:
            return "already run" in str(error)
        return False

    for _ in range(20):
        shared = w * 2 * 3
        assert sum(in_threads(lambda shared=shared: attempt(shared))) == 3
    close(w.grad, [120])


def test_zero_grad_is_not_undone_by_a_backward_in_progress():
    @jax.custom_vjp
    def interrupted(x):
        return x

    def pull_back(_, gradient):
        in_threads(w.zero_grad, 1)
        return (gradient,)

    interrupted.defvjp(lambda x: (x, None), pull_back)
    early = na.lift(interrupted, ["i"], "i")(t([1.0]).with_grad())
    w = t([1.0]).with_grad()
    (w * 100).sum().backward()
    (early + w).sum().backward()  # The walk reaches w, the younger, before it is interrupted.
    close(w.grad, [1])
