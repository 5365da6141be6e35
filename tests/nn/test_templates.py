"""The layers compute with public ops only, and ``Linear`` can be pasted into a user's file."""

import ast
import inspect
import re

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import ROOT, rand

NOT_LAYERS = ("__init__", "dimensions", "stack", "state", "streams")
LAYER_FILES = [
    path
    for folder in ("layers", "variables")
    for path in sorted((ROOT / "nn" / folder).glob("*.py"))
    if path.stem not in NOT_LAYERS
]

# Besides what is public: these read arguments or the context, or raise, and compute no Tensor.
CHECKS = {
    "named_axis.core.axes": """Names as_name as_names as_shape distinct minus positions replaced
        require_axes require_within union widest""",
    "named_axis.checks.arguments": "as_dtype as_flag as_int as_key require_choice require_integers",
    "named_axis.checks.values": """concrete readable require_finite require_positive
        require_probability require_that""",
    "named_axis.core.base": "shape_of",
    "named_axis.core.eager": "is_eager",
    "named_axis.core.host": "fits_on_host",
    "named_axis.creation.blocks": "drawing_once is_default_generator",
    "named_axis.trees.variables": "SHARDING_KEY",
    "named_axis.ops.products.attention": "Segments Window require_on_keys",
    "named_axis.ops.windows.geometry": "PerAxis as_padding padding_widths per_axis",
    "named_axis.losses._reduction": "Reduction",
    "named_axis.losses._vocabularies": "cluster_edges",
}
ALLOWED = {
    "named_axis": {*na.__all__, "losses"},
    "named_axis.typing": set(na.typing.__all__),
    **{module: set(names.split()) for module, names in CHECKS.items()},
}


def private_uses(source):
    """The internals that some code imports, and the private attributes of other files it reads."""
    nodes = list(ast.walk(ast.parse(source)))
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name.startswith("named_axis."))
        elif isinstance(node, ast.ImportFrom):
            names = {each.name for each in node.names}
            if node.level == 2 and node.module.startswith(("layers.", "variables.")):
                yield from (name for name in names if name.startswith("_"))
            elif node.level or node.module.startswith("named_axis"):
                yield from names - ALLOWED.get(node.module, set())
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            is_own = owner in ("self", "super()") or node.attr in defined
            if (is_private and not is_own) or (owner == "na" and node.attr not in na.__all__):
                yield ast.unparse(node)


@pytest.mark.parametrize("path", LAYER_FILES, ids=lambda path: path.name)
def test_a_layer_uses_only_what_is_public(path):
    assert list(private_uses(path.read_text(encoding="utf-8"))) == []


@pytest.mark.parametrize(
    "line",
    [
        "from named_axis.core import apply",
        "from named_axis import kernels",
        "from named_axis.ops.structure import in_order",
        "import named_axis.kernels.linear",
        "from ..core import relabel",
        "na.core.relabel(x, names)",
        "Tensor._wrap(array, names)",
        "self.out_proj._input(x)",
    ],
)
def test_a_private_use_is_caught(line):
    assert list(private_uses(line))


def pasted_linear():
    """The source of ``Linear``, under the imports that the manual lists for it."""
    page = (ROOT / "docs" / "flax.md").read_text(encoding="utf-8")
    (imports,) = re.findall(r"```python\n(import math\n.*?)```", page, re.S)
    source = (ROOT / "nn" / "layers" / "dense.py").read_text(encoding="utf-8")
    (linear,) = (node for node in ast.parse(source).body if getattr(node, "name", "") == "Linear")
    return imports + ast.get_source_segment(source, linear)


def test_the_source_of_linear_needs_only_public_names():
    nodes = list(ast.walk(ast.parse(pasted_linear())))
    public = {"named_axis": na, "named_axis.nn": nn, "named_axis.typing": na.typing}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("named_axis"):
            assert {each.name for each in node.names} <= set(public[node.module].__all__)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    assert {node.attr for node in attributes if re.match("_[a-z]", node.attr)} <= own


@pytest.mark.parametrize(
    "options",
    [{}, {"weight_init": jax.nn.initializers.he_normal(), "bias": False, "dtype": "bfloat16"}],
)
def test_a_pasted_linear_is_the_same_layer(options):
    names = {"__name__": "pasted"}
    exec(pasted_linear(), names)
    copy, original = (
        cls({"a": 2, "b": 3}, {"a": 4}, **options, rngs=nnx.Rngs(0))
        for cls in (names["Linear"], nn.Linear)
    )
    assert not isinstance(copy, nn.Linear)
    np.testing.assert_equal(nn.torch_state_dict(copy), nn.torch_state_dict(original))
    x = rand(b=3, n=2, a=2)
    na.testing.assert_close(copy(x), original(x), rtol=0, atol=0)
    with pytest.raises(na.AxisError, match="Linear found no axis 'b'"):
        copy(x.rename("b", "c"))


def test_help_shows_the_arguments_of_a_layer_and_of_its_call():
    for layer in (nn.RNN, nn.GRU, nn.LSTM):
        assert {"in_shape", "num_layers", "weight_init"} <= set(inspect.signature(layer).parameters)
    assert list(inspect.signature(nn.Dropout()).parameters) == ["x", "rngs"]


def test_dir_shows_public_names_only():
    assert dir(nn) == sorted(nn.__all__)
