import dataclasses

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.trees.holders import with_names
from named_axis.trees.leaves import flatten_named, step_of


@dataclasses.dataclass(frozen=True)
class OwnKey:
    name: str


@pytest.mark.parametrize(
    ("key", "step"),
    [
        (jax.tree_util.GetAttrKey("w"), "w"),
        (jax.tree_util.DictKey("w"), "w"),
        (jax.tree_util.FlattenedIndexKey(2), 2),
        (jax.tree_util.SequenceKey(2), 2),
        (OwnKey("w"), "w"),
        ("w", "w"),
    ],
)
def test_the_step_of_each_kind_of_key(key, step):
    assert step_of(key) == step


def test_only_a_flax_variable_is_taken_for_one():
    class Lookalike:
        def get_metadata(self):
            return {"axis_names": ("i",)}

    tree = [Lookalike(), nnx.Param(na.zeros({"i": 2}).array, axis_names=("i",))]
    leaves, _ = flatten_named(tree)
    assert [(leaf.in_variable, leaf.names) for leaf in leaves] == [(False, None), (True, ("i",))]


def test_a_holder_gets_a_new_array_and_new_names():
    x = na.zeros({"i": 2})
    array = na.ones({"o": 3, "i": 2}).array
    variable = with_names(nn.Param(x, torch_shape=(2,), note="kept"), array, ("o", "i"))
    assert variable.tensor.shape == with_names(x, array, ("o", "i")).shape == {"o": 3, "i": 2}
    assert (type(variable), variable.note) == (nn.Param, "kept")
    assert not variable.has_metadata("torch_shape")
