import dataclasses

import jax
import pytest
from flax import nnx

import named_axis as na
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
