"""New pickles name public modules only, and released ones open in a new process."""

import inspect
import pickle
import pickletools
import typing
from pathlib import Path

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import python
from tests.release.stored import NAMESPACES, public, script

HERE = Path(__file__).parent
LAST = HERE / "a2ff0a1"
PUBLIC_MODULES = {"named_axis", *(f"named_axis.{name}" for name in NAMESPACES)}


def modules_in(value):
    """The library's modules that a pickle names, as a global or in a ``module:name`` string."""
    found, memo, pushed = set(), [], []
    for opcode, argument, _ in pickletools.genops(pickle.dumps(value, protocol=4)):
        if opcode.name == "STACK_GLOBAL":
            found.add(pushed[-2])
        elif isinstance(argument, str) and ":" in argument:
            found.add(argument.partition(":")[0])
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name != "FRAME":
            pushed.append(memo[argument] if opcode.name.endswith("GET") else argument)
    return {module for module in found if module.split(".")[0] == "named_axis"}


def definitions():
    return [each for each in public().values() if inspect.isclass(each) or inspect.isroutine(each)]


def test_a_private_module_is_found():
    assert modules_in(na.core.registry.register) == {"named_axis.core.registry"}


def test_every_function_and_class_is_pickled_by_its_public_name():
    assert modules_in(definitions()) == PUBLIC_MODULES - {"named_axis.semirings"}
    assert modules_in([na.Tensor.detach, na.Tensor.astype, na.Shape.pick]) == {"named_axis"}


def test_every_layer_is_pickled_by_public_names():
    model, optimizer = nnx.eval_shape(lambda: script(LAST, "model").build(seed=0))
    held = {cls for _, node in nnx.iter_graph(model) for cls in type(node).__mro__}
    released = pickle.loads((LAST / "references.pickle").read_bytes()).values()
    assert {cls for cls in released if inspect.isclass(cls) and issubclass(cls, nn.Layer)} <= held
    assert modules_in([model, nnx.split(model), nnx.state(optimizer)]) <= PUBLIC_MODULES


def test_every_value_is_pickled_by_public_names():
    assert modules_in(script(LAST, "model").values()) <= PUBLIC_MODULES
    assert modules_in(na.Semiring(na.maximum, na.add, 0, 0)) == {"named_axis"}


def test_the_annotations_of_a_public_class_can_be_evaluated():
    hints = {cls: typing.get_type_hints(cls) for cls in filter(inspect.isclass, definitions())}
    assert hints[nn.MultiheadAttention]["shape"] is na.Shape
    assert hints[na.losses.Accuracy]["correct"] is na.Tensor


@pytest.mark.parametrize(
    ("release", "kinds"),
    [
        ("a2ff0a1", nn.Layer),
        ("b1b4e49", (nn.Linear, nn.Bilinear, nn.Embedding, nn.MultiheadAttention, nn.RNN, nn.LSTM)),
    ],
)
def test_a_released_layer_has_the_structure_of_a_new_one(release, kinds):
    model = pickle.loads((HERE / release / "model.pickle").read_bytes())
    new, _ = nnx.eval_shape(lambda: script(HERE / release, "model").build(seed=0))
    model.train()
    new.train()
    for name, layer in new.items():
        if isinstance(layer, kinds):
            assert jax.tree.structure(model[name]) == jax.tree.structure(layer), name
    assert modules_in(model) <= PUBLIC_MODULES


OPENS = """
import pickle, sys
assert pickle.loads(b"cnamed_axis.annotating.decorator\\nchecked\\n.").__name__ == "checked"
for module in list(sys.modules.values()):
    getattr(module, "__file__", None)
print([name for name in ("flax", "orbax", "torch") if name in sys.modules])
with open(sys.argv[1], "rb") as file:
    print(pickle.load(file).packed.head_dim)
"""


@pytest.mark.slow
def test_a_released_pickle_opens_before_the_library_is_imported():
    assert python("-c", OPENS, HERE / "b1b4e49" / "model.pickle").stdout == "[]\n2\n"
