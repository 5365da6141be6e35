"""Let plain ``pickle.load`` open the pickles of releases 0.1.0 and 0.2.0.

Those name the private module that defined each function and class. Here each such module gets a
``__getattr__`` that finds the name in the public namespace. Later pickles need none of this.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

# The modules that those pickles name, by their package.
_RELEASED_MODULES = {
    "named_axis": """
        adjoints annotating axes bridges checkpoint creation differentiation errors network random
        recording sharding symbols tensor transforms
    """,
    "named_axis.annotating": "decorator patterns",
    "named_axis.display": "xarray_bridge",
    "named_axis.fft": "_frequencies _short_time _transforms _windows",
    "named_axis.linalg": "_factorisations _functions _systems",
    "named_axis.losses": "_binary _classes _ctc _margins _metrics _regression _vocabularies",
    "named_axis.nn": """
        _attention _bags _cache _cells _compare _convolution _dense _dropout _encoder_decoder _heads
        _layer _lora _named _norms _projections _recurrent _roles _shapes _stack _state _summary
        _torch _torch_save _transformer _weight_norm
    """,
    "named_axis.ops": """
        activations arithmetic attention complex_numbers contraction convolution cumulative
        distances dropout einsum elementary fixed_rank_pooling grids grouped linear lookup mapping
        masks matrices normalising ordering pieces pixels pooling recurrence reductions repeats
        resampling rotary searching segments slice_scatter softmax statistics structure symbols
        windows
    """,
    "named_axis.recording": "network tracing",
    "named_axis.sharding": "by_name",
    "named_axis.storage": "checkpoint sharded",
    "named_axis.transforms": "adjoints checking control_flow differentiation lifting",
}
_NAMESPACES = ("named_axis.fft", "named_axis.linalg", "named_axis.losses", "named_axis.nn")

# A private class is in its namespace under its old name, with one underscore, except for these.
_RENAMED = {
    "named_axis.nn._compare.Row": "_ComparisonRow",
    "named_axis.nn._summary.Row": "_SummaryRow",
}


def install(roots: Sequence[str]) -> None:
    """Make each released module importable. ``roots`` is the ``__path__`` of ``named_axis``.

    This imports nothing. A module that is gone becomes an empty one in ``sys.modules``.
    """
    for package, children in _RELEASED_MODULES.items():
        namespace = package if package in _NAMESPACES else "named_axis"
        folders = [os.path.join(root, *package.split(".")[1:]) for root in roots]
        for child in children.split():
            name = f"{package}.{child}"
            if name in sys.modules or PathFinder.find_spec(child, folders) is None:
                module = sys.modules.setdefault(name, ModuleType(name))
                vars(module)["__getattr__"] = partial(_find, namespace, name)


def _find(namespace: str, module: str, name: str) -> Any:
    """The function or class that a pickle calls ``module.name``."""
    if not name.startswith("__"):  # Tools ask every module for `__file__`, and must import nothing.
        public = importlib.import_module(namespace)
        private = _RENAMED.get(f"{module}.{name}", f"_{name.removeprefix('_')}")
        value = vars(public).get(name, vars(public).get(private))
        if callable(value):
            if namespace == "named_axis.nn":
                public.Layer.__setstate__ = _set_layer_state
            return value
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _set_layer_state(layer: Any, state: dict[str, Any]) -> None:
    """Unpickle a layer. One of 0.1.0 gets the attributes that it lacks from a new one like it."""
    nnx = importlib.import_module("flax.nnx")
    vars(layer).update(state)
    if (constructor := _constructor_if_outdated(layer)) is None:
        return
    current = nnx.eval_shape(lambda: constructor(rngs=nnx.Rngs(0)))
    for name, value in vars(current).items():
        if name not in state and not isinstance(value, nnx.Variable):
            setattr(layer, name, value)


def _constructor_if_outdated(layer: Any) -> partial[Any] | None:
    """A constructor with the layer's shapes, if the layer lacks an attribute that 0.2.0 added."""
    nn = importlib.import_module("named_axis.nn")

    def constructor(cls: type, options: str, **others: Any) -> partial[Any]:
        return partial(cls, **{name: getattr(layer, name) for name in options.split()}, **others)

    if isinstance(layer, nn.Linear) and not hasattr(layer, "_summed"):
        return constructor(nn.Linear, "in_shape out_shape")
    if isinstance(layer, nn.Bilinear) and not hasattr(layer, "_inputs"):
        return constructor(nn.Bilinear, "in1_shape in2_shape out_shape")
    if isinstance(layer, nn.Embedding) and not hasattr(layer, "_to_logits"):
        return constructor(nn.Embedding, "in_shape out_shape")
    if isinstance(layer, nn.MultiheadAttention) and not hasattr(layer, "_projections"):
        options = "shape key_shape value_shape axis kv_heads"
        return constructor(nn.MultiheadAttention, options, heads={layer._parts.head: layer.heads})
    for cls in (nn.RNN, nn.GRU, nn.LSTM):
        if isinstance(layer, cls) and not hasattr(layer, "_from_hidden"):
            return constructor(cls, "in_shape out_shape axis layer_axis num_layers bidirectional")
    return None
