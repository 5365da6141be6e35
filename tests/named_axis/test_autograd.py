"""``with_grad`` and ``backward``."""

import copy
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import close, rand, t


@pytest.fixture
def x():
    return t([1.0, 2.0]).with_grad()


def test_leaf_gradients_accumulate_until_cleared(x):
    assert x.grad is None
    (x * x + x).sum().backward()
    close(x.grad, [3, 5])
    x.sum().backward()
    close(x.grad, [4, 6])
    assert not x.grad.requires_grad
    x.zero_grad()
    assert x.grad is None


def test_intermediates_keep_no_gradient(x):
    doubled, renamed = x * 2, x.rename("i", "j")
    (doubled.sum() + renamed.sum()).backward()
    assert doubled.requires_grad
    assert doubled.grad is renamed.grad is None
    close(x.grad, [3, 3])


def test_comparisons_and_indices_have_no_edge(x):
    values, indices = x.top_k("i", 1)
    assert values.requires_grad
    assert not any(y.requires_grad for y in (x > 1, x.argmax("i"), indices, x.astype(int)))


def test_detach_and_with_grad_cut_the_graph_and_a_clone_shares_it(x):
    fresh, twin = (x * 2).with_grad(), x.clone()
    (x.detach() * twin + fresh).sum().backward()
    close(x.grad, [1, 2])
    close(twin.grad, [1, 2])
    close(fresh.grad, [1, 1])


def test_the_graph_is_freed_and_a_second_backward_says_so(x):
    hidden = x.exp()
    saved, loss = weakref.ref(hidden._array), hidden.square().sum()
    other = hidden.sum()
    loss.backward()
    before = x.grad
    for again in (loss, other + x.sum()):
        with pytest.raises(ValueError, match="already run and freed"):
            again.backward()
    assert_close(x.grad, before)
    del hidden, other, again
    gc.collect()
    assert saved() is None


def test_a_chain_of_ten_thousand_ops_compiles_each_once(x, compilations):
    y = x
    for step in range(10_000):
        y = y + float(step)
    abandoned = y * 2
    y.sum().backward()
    close(x.grad, [1, 1])
    assert abandoned.requires_grad
    assert len(compilations) <= 8


def test_an_unused_output_does_not_poison_the_gradient():
    x = t([1.0, 1e30]).with_grad()
    x.moments("i")[0].backward()
    close(x.grad, [0.5, 0.5])


def test_a_starting_gradient_aligns_by_name():
    x = rand(a=2, b=2).with_grad()
    (x * 2).backward(t([[1, 2], [3, 4]], "b a"))
    close(x.grad, [[2, 6], [4, 8]], "a b")


def test_moves_casts_and_constructors_pass_the_gradient(x):
    key, mean = jax.random.key(0), x.to("cpu").astype(jnp.bfloat16)
    (na.normal({"j": 3, "i": 2}, key, mean).sum() + na.full({"j": 4}, x.sum()).sum()).backward()
    close(x.grad, [7, 7])
    assert x.grad.dtype == np.float32


def test_it_reaches_the_input_of_a_layer_but_not_its_parameters(x):
    layer = nn.Linear({"i": 2}, {"o": 3}, rngs=nnx.Rngs(0))
    layer(x).sum().backward()
    assert_close(x.grad, layer.weight.tensor.sum("o"))
    assert layer.weight.tensor.grad is None


DROPS = {
    "array": lambda x: x.array,
    "asarray": lambda x: jnp.asarray(x.sum()),  # With names, it is refused anyway.
    "flatten": jax.tree.leaves,
    "argument of jit": jax.jit(na.relu),
    "closed over by jit": lambda x: jax.jit(lambda: (x * 2).detach())(),
    "beside a tracer": lambda x: na.grad(lambda y: (x * y).detach().sum())(x.detach()),
    "with_grad under jit": lambda x: jax.jit(lambda y: y.with_grad().detach())(x.detach()),
    "vmap": na.vmap(na.relu, "i"),
    "Param": nn.Param,
    "copy of an intermediate": lambda x: copy.deepcopy(x * 2),
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
def test_a_gradient_is_never_dropped_silently(x, drop):
    with pytest.raises(TypeError, match=r"detach\(\).*na.grad"):
        drop(x)


def test_reading_and_showing_work(x):
    assert x.to_list() == x.to_vec() == [1, 2]
    assert x.sum().item() == float(x.sum()) == 3
    assert repr(x) == "Tensor(i=2; float32; requires grad) [1., 2.]"
    assert "requires grad" in x.to_html()


def test_a_copy_of_a_leaf_is_a_leaf_of_its_own(x):
    x.sum().backward()
    twin = copy.deepcopy(x)
    twin.sum().backward()
    close(twin.grad, [2, 2])
    close(x.grad, [1, 1])


def test_bad_input(x):
    with pytest.raises(AxisError, match="single value"):
        x.backward()
    with pytest.raises(ValueError, match="with_grad"):
        x.detach().sum().backward()
    with pytest.raises(TypeError, match="needs floats"):
        t([1]).with_grad()


def test_a_shallow_copy_and_a_fill_value_pass_the_gradient(x):
    (copy.copy(x).sum() + t([1.0]).pad("i", 1, 2, value=x.sum()).sum()).backward()
    close(x.grad, [4, 4])
