"""What the layers share: reading their sizes, making weights, and checking inputs."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.axes import as_shape, positions, union
from named_axis.checks import as_dtype, as_key
from named_axis.core import shape_of
from named_axis.typing import ShapeLike

from ._initialisers import NO_AXES, Initializer, matrix, vector
from ._shapes import joined, size
from ._state import Param, Variable


class _ConstructorSignature:
    """Shows ``help()`` a class's arguments, which Flax's metaclass hides behind ``*args``."""

    def __get__(self, instance: object, owner: Any) -> inspect.Signature:
        if instance is not None:  # An instance keeps the signature of its __call__.
            raise AttributeError("__signature__")
        _, *parameters = inspect.signature(owner.__init__).parameters.values()
        return inspect.Signature(parameters)


class Module(nnx.Module):
    """A Flax module whose signature is that of its constructor."""

    __signature__ = _ConstructorSignature()


class Layer(Module):
    """A module that keeps its weights in ``param_dtype`` and computes in ``dtype``.

    Without a ``dtype``, inputs and weights promote as in any op.
    """

    def __init__(self, dtype: DTypeLike | None, param_dtype: DTypeLike) -> None:
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.param_dtype = as_dtype(param_dtype)
        for name, chosen in (("dtype", self.dtype), ("param_dtype", self.param_dtype)):
            if chosen is not None and not jnp.issubdtype(chosen, jnp.floating):
                raise TypeError(f"{self._op} needs {name} to be a float type, but got {chosen}.")

    def _work_out_shapes(self) -> None:
        """Set the attributes that follow from the layer's options.

        A constructor calls this, and so does unpickling, because an older pickle may lack them.
        """

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._work_out_shapes()

    @property
    def _op(self) -> str:
        return type(self).__name__

    # Reading sizes.

    def _sizes(self, shape: ShapeLike) -> Shape:
        sizes = as_shape(self._op, shape)
        if 0 in sizes.values():
            raise AxisError(f"{self._op} got the shape {sizes}, but no axis of it may be empty.")
        return sizes

    def _or_extent(self, name: str, shape: Any) -> Shape:
        """A shape, or just the extent of an axis that is then called ``name``."""
        return self._sizes(shape if isinstance(shape, Iterable) else {name: shape})

    def _one_axis(self, role: str, shape: ShapeLike) -> tuple[str, int]:
        sizes = self._sizes(shape)
        if len(sizes) != 1:
            raise AxisError(f"{self._op} needs {role} to have one axis, but got {sizes}.")
        return next(iter(sizes.items()))

    # Making weights.

    def _key(self, rngs: nnx.Rngs) -> Any:
        if not isinstance(rngs, nnx.Rngs):
            raise TypeError(f"{self._op} needs rngs=nnx.Rngs(seed), but got {type(rngs).__name__}.")
        return as_key(self._op, rngs.params())

    def _param(self, values: Tensor, *dims: Shape) -> Param:
        """A weight stored in the order of ``dims``, each of which is one dimension in PyTorch."""
        values = values.permute(joined(self._op, *dims)).astype(self.param_dtype)
        return Param(values, torch_shape=tuple(map(size, dims)))

    def _new_weight(
        self,
        init: Initializer | None,
        rngs: nnx.Rngs,
        bound: float,
        outputs: Shape,
        *inputs: Shape,
        blocks: Shape = NO_AXES,
    ) -> Param:
        """A weight ``(*outputs, *inputs)``, by default uniform within ``bound``.

        ``blocks`` is the part of ``outputs`` along which several maps are packed.
        """
        key = self._key(rngs)
        if init is None:
            values = na.uniform(joined(self._op, outputs, *inputs), key, -bound, bound)
        else:
            values = matrix(
                self._op,
                init,
                key,
                self.param_dtype,
                inputs=joined(self._op, *inputs),
                outputs=outputs.without(*blocks),
                blocks=blocks,
            )
        return self._param(values, outputs, *inputs)

    def _new_bias(
        self, init: Initializer | None, rngs: nnx.Rngs, bound: float, shape: Shape
    ) -> Param:
        """A bias, by default uniform within ``bound``."""
        key = self._key(rngs)
        if init is None:
            return self._param(na.uniform(shape, key, -bound, bound), shape)
        return self._param(vector(self._op, init, key, self.param_dtype, shape), shape)

    def _filled(
        self, init: Initializer | None, rngs: nnx.Rngs | None, value: float, shape: Shape
    ) -> Tensor:
        """The values of a weight that is ``value`` by default. Only a random one needs ``rngs``."""
        if init is None:
            return na.full(shape, value, dtype=self.param_dtype)
        key = None if rngs is None else self._key(rngs)
        try:
            return vector(self._op, init, key, self.param_dtype, shape).astype(self.param_dtype)
        except TypeError as error:
            if key is None:
                error.add_note(f"{self._op} needs rngs=nnx.Rngs(seed) for a random initialiser.")
            raise

    # Reading weights and inputs, in the dtype to compute in.

    def _cast(self, x: Tensor) -> Tensor:
        return x if self.dtype is None or x.dtype == self.dtype else x.astype(self.dtype)

    def _value(self, variable: Variable, shape: Shape | None = None) -> Tensor:
        """A weight. With a ``shape``, in that order, which one assigned by the user may lack."""
        weight = self._cast(variable.tensor)
        if shape is None:
            return weight
        names = tuple(shape)
        if weight.names == names and list(weight.array.shape) == [shape[name] for name in names]:
            return weight
        if weight.shape != shape:
            is_stack = set(shape) < set(weight.names)
            fix = " Call a stack of layers through na.vmap or na.scan." if is_stack else ""
            raise AxisError(
                f"{self._op} needs a weight of shape {shape}, but it holds {weight.shape}.{fix}"
            )
        return weight.permute(shape)

    def _optional(self, variable: Variable | None, shape: Shape | None = None) -> Tensor | None:
        return None if variable is None else self._value(variable, shape)

    def _input(self, x: Tensor, expected: Shape) -> Tensor:
        """``x``, after checking that it has the ``expected`` axes."""
        shape = shape_of(self._op, x)
        for name in expected:
            if name not in shape or shape[name] != expected[name]:  # One of these says which.
                positions(self._op, shape, tuple(expected))
                union(self._op, shape, expected)
        return self._cast(x)
