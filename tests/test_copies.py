"""Every public object survives ``copy.deepcopy`` and ``pickle``, and behaves the same."""

import copy
import importlib
import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import losses, nn, semirings
from named_axis.ops.keywords import REQUIRED
from named_axis.testing import assert_close
from tests.calls import Recipe
from tests.helpers import INF, close, rand, t
from tests.nn.recipes import RECIPES

NAMESPACES = [na] + [
    importlib.import_module(f"named_axis.{name}")
    for name in ("losses", "nn", "semirings", "special", "testing", "typing")
]
X = rand(a=2, b=3)


@pytest.fixture(params=["deepcopy", "pickle"])
def copied(request):
    if request.param == "deepcopy":
        return copy.deepcopy
    return lambda value: pickle.loads(pickle.dumps(value))


def public_values():
    return [getattr(module, name) for module in NAMESPACES for name in module.__all__]


def test_every_public_name(copied):
    for value in public_values():
        # Operand is an annotation that mentions jax.Array, a class that does not pickle.
        if not inspect.ismodule(value) and value is not na.typing.Operand:
            assert copied(value) == value


def test_every_method_of_a_tensor(copied):
    for name, _ in inspect.getmembers(X, inspect.ismethod):
        method = copied(getattr(X, name))
        assert method.__func__ is getattr(X, name).__func__


def test_the_default_of_a_required_argument(copied):
    assert copied(REQUIRED) is REQUIRED


def model(x):
    return (2 * x).symbol("twice").sum("a")


def tracked():
    w = X.with_grad()
    w.sum().backward()
    return w


def gradient_after_another_step(w):
    before = w.grad
    (w * 2).sum().backward()
    return w.grad - before, before is not None


def filled_cache():
    cache = nn.KeyValueCache(na.Shape(t=4, b=3), "t", jnp.float32)
    cache.append(X.rename("a", "t"), X.rename("a", "t"))
    return cache


def lifted_layer():
    return na.lift(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), ["b"], "o")


def record():
    return na.record(model, X)


def described(error):
    return np.frombuffer(repr(error).encode(), np.uint8)


def annotation(kind, value):
    def use(hint):
        @na.checked
        def f(x: hint):
            return x

        return f(value)

    return lambda: kind[na.Tensor, "a=2 *rest"], use


# How to make each kind of object, and what to ask of it.
INSTANCES = {
    "Tensor": (lambda: X, lambda x: x.softmax("a")),
    "bfloat16": (lambda: X.astype(jnp.bfloat16), lambda x: x + 1),
    "untagged": (lambda: X.untag("b"), lambda x: x.tag("c")),
    "keys": (lambda: na.Tensor(jax.random.key(0)), lambda key: na.normal(X.shape, key)),
    "leaf": (tracked, gradient_after_another_step),
    "at": (lambda: X.at, lambda at: at[{"a": 0}].set(1)),
    "at[]": (lambda: X.at[{"b": slice(2), "a": t([1, 1])}], lambda update: update.add(1)),
    "Axis": (lambda: na.Axis("a"), lambda axis: na.zeros([axis.of(2)])),
    "Dim": (lambda: na.Dim("a", 2), na.zeros),
    "Shape": (lambda: na.Shape(b=2, a=3), lambda shape: na.zeros(shape).array),
    "AxisError": (lambda: na.AxisError("why"), described),
    "AxisWarning": (lambda: na.AxisWarning("why"), described),
    "Semiring": (lambda: semirings.MIN_PLUS, lambda semiring: X.contract(X, "a", semiring)),
    "lift": (lambda: na.lift(jnp.sort, ["b"], "rank"), lambda f: f(X)),
    "lifted layer": (lifted_layer, lambda f: f(X)),
    "derive": (lambda: na.derive("div"), lambda adjoint: adjoint(X, X, grad_out=X)),
    "Network": (record, lambda network: network.run().of("twice")),
    "Run": (lambda: record().run(), lambda run: (run.output, run.of("twice"))),
    "Accuracy": (lambda: losses.Accuracy(t(1, ""), t(4, "")), lambda each: (each + each).accuracy),
    "Float": annotation(na.typing.Float, X),
    "Int": annotation(na.typing.Int, X.astype(int)),
    "Bool": annotation(na.typing.Bool, X > 0),
    "Shaped": annotation(na.typing.Shaped, X),
    "Param": (lambda: nn.Param(X), lambda variable: variable.tensor),
    "Buffer": (lambda: nn.Buffer(X), lambda variable: variable.tensor),
    "BatchStat": (lambda: nn.BatchStat(X), lambda variable: variable.tensor),
    "KeyValueCache": (filled_cache, lambda cache: cache.append(*[X.rename("a", "t")] * 2)),
}


@pytest.mark.parametrize(("make", "use"), INSTANCES.values(), ids=INSTANCES)
def test_an_instance(copied, make, use):
    original = make()
    twin = copied(original)
    assert type(twin) is type(original)
    assert_close(use(twin), use(original), rtol=0, atol=0)


def test_every_public_class_has_an_instance_here():
    layers = [recipe.op.layer for recipe in RECIPES]
    for cls in filter(inspect.isclass, public_values()):
        is_layer = any(issubclass(layer, cls) for layer in layers)
        assert is_layer or cls.__name__ in INSTANCES, f"Add {cls.__name__} to INSTANCES."


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_layer_has_the_same_state_and_program(copied, recipe):
    args, kwargs, _ = Recipe(lambda *given: given, *recipe.args)(*recipe.example())

    def program(layer):
        structure, state = nnx.split(layer)
        return str(jax.make_jaxpr(lambda s: nnx.merge(structure, s)(*args, **kwargs))(state))

    layer = recipe.op.make()
    twin = copied(layer)
    assert_close(nnx.state(twin), nnx.state(layer), rtol=0, atol=0)
    assert program(twin) == program(layer)


def test_a_deep_copy_of_a_lifted_layer_has_its_own_weights():
    layer = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    lifted = na.lift(layer, ["b"], "o")
    before = lifted(X)
    twin = copy.deepcopy(lifted)
    layer.bias[...] += 1
    assert_close(twin(X), before)


def plus(a, b):
    return a + b


@pytest.mark.parametrize(
    ("semiring", "values", "gradient"),
    [
        (semirings.MAX_PLUS, [1.0, 1.0], [1, 0]),
        (semirings.LOG, [-INF, -INF], [0, 0]),
        (na.Semiring(jnp.minimum, plus, INF, 0), [1.0, 1.0], [1, 0]),
        (na.Semiring(jnp.logaddexp, jnp.add, -INF, 0, name="mine"), [-INF, -INF], [0, 0]),
        (na.Semiring(jnp.hypot, jax.lax.add, 0, 0), [3.0, 4.0], [0.6, 0.8]),
    ],
    ids=str,
)
def test_a_semiring_keeps_its_gradient(run, copied, semiring, values, gradient):
    twin = copied(semiring)
    assert twin == semiring == copy.copy(semiring)
    close(run(na.grad(lambda x: x.contract(t([0.0, 0.0]), "i", twin)), t(values)), gradient)
