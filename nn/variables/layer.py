"""The base classes of the layers: checking shapes and inputs, and making weights."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_dtype, as_key
from named_axis.core.axes import as_names, as_shape, distinct, positions, require_axes
from named_axis.core.base import shape_of
from named_axis.creation.blocks import drawing_once
from named_axis.typing import Axes, Initializer, ShapeLike

from ..variables.initialisers import NO_AXES, initialised, stored, transformed
from ..variables.mapped_weights import for_each_layer, is_mapped, same_for_all_layers
from ..variables.scopes import in_named_scope, untabulated
from ..variables.shapes import as_inputs, joined, size
from ..variables.state import Param, Variable
from ..variables.streams import as_rngs, next_key


class _ConstructorSignature:
    """Shows ``help()`` a class's arguments, which Flax's metaclass hides behind ``*args``."""

    def __get__(self, instance: object, owner: Any) -> inspect.Signature:
        if instance is not None:  # An instance keeps the signature of its __call__.
            raise AttributeError("__signature__")
        _, *parameters = inspect.signature(owner.__init__).parameters.values()
        return inspect.Signature(parameters)


def _reads_only_its_key(draw: Callable[..., Tensor]) -> bool:
    """Whether this is ``na.uniform`` or ``na.normal``, with numbers for any parameters."""
    bound = partial(draw)  # A partial of a partial is flattened.
    has_numbers = all(isinstance(each, int | float) for each in bound.keywords.values())
    return bound.func in (na.uniform, na.normal) and has_numbers and not bound.args


class Module(nnx.Module):
    """A Flax module that has its constructor's signature, and is called in a named scope."""

    __signature__ = _ConstructorSignature()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        owner = next((base for base in cls.__mro__ if "__call__" in vars(base)), None)
        if owner is None or (owner is not cls and issubclass(owner, Module)):
            return  # It has no __call__, or inherits one that is wrapped.
        call = vars(owner)["__call__"]
        if inspect.isfunction(call):  # Not a jitted one, which would lose its methods.
            cls.__call__ = in_named_scope(call)  # type: ignore[method-assign]


class Layer(Module):
    """The base of a layer with weights. Its errors and its ``jax.named_scope`` name the subclass.

    Its dtypes are floats, or also complex if the subclass sets ``supports_complex = True``.

    Args:
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.

    Example:
        >>> class Scale(nn.Layer):
        ...     def __init__(self, shape, *, weight_init=None, dtype=None, rngs=None):
        ...         super().__init__(dtype)
        ...         self.shape = self.read_shape(shape)
        ...         gain = self.initial_value(self.shape, weight_init, rngs, default=2)
        ...         self.weight = nn.Param(gain)
        ...
        ...     def __call__(self, x):
        ...         return self.read_input(x, self.shape) * self.read_weight(self.weight)
        >>> Scale({"embed": 2})(Tensor([1.0, 3.0], "embed")).to_list()
        [2.0, 6.0]
    """

    supports_complex: ClassVar[bool] = False

    dtype: np.dtype[Any] | None
    param_dtype: np.dtype[Any]

    def __init__(
        self, dtype: DTypeLike | None = None, param_dtype: DTypeLike = jnp.float32
    ) -> None:
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.param_dtype = as_dtype(param_dtype)
        kind = jnp.inexact if self.supports_complex else jnp.floating
        wanted = "a float or complex type" if self.supports_complex else "a float type"
        for name, chosen in (("dtype", self.dtype), ("param_dtype", self.param_dtype)):
            if chosen is not None and not jnp.issubdtype(chosen, kind):
                raise TypeError(f"{self._op} needs {name} to be {wanted}, but got {chosen}.")
        if self.param_dtype.kind == "c" and self.dtype is not None and self.dtype.kind != "c":
            raise TypeError(
                f"{self._op} cannot compute in {self.dtype} with weights of {self.param_dtype}: "
                "that would drop their imaginary parts."
            )

    @property
    def _op(self) -> str:
        return type(self).__name__

    # Checking shapes.

    def read_shape(self, shape: ShapeLike) -> Shape:
        """Convert a constructor's argument to a ``Shape``. Raises if an extent is 0."""
        sizes = as_shape(self._op, shape)
        if 0 in sizes.values():
            raise AxisError(f"{self._op} got the shape {sizes}, but no axis of it may be empty.")
        return sizes

    def _read_shape_or_extent(self, name: str, shape: Any) -> Shape:
        """A shape, or just the extent of an axis that is then called ``name``."""
        return self.read_shape(shape if isinstance(shape, Iterable) else {name: shape})

    def _read_one_axis(self, role: str, shape: ShapeLike) -> tuple[str, int]:
        sizes = self.read_shape(shape)
        if len(sizes) != 1:
            raise AxisError(f"{self._op} needs {role} to have one axis, but got {sizes}.")
        return next(iter(sizes.items()))

    # Making weights.

    def weight_inputs(self, in_shape: Shape, out_shape: Shape) -> Shape:
        """The input axes as a weight names them, so that none has the name of an output.

        That is ``in_shape``, with ``_in`` after each name that ``out_shape`` has too.
        """
        return as_inputs(in_shape, out_shape)

    def initial_value(
        self,
        shape: ShapeLike,
        init: Initializer | None,
        rngs: nnx.Rngs | None,
        *,
        default: float | Callable[[Shape, jax.Array], Tensor],
        inputs: Axes | None = None,
        kernel: Axes = (),
        blocks: Axes = (),
    ) -> Tensor:
        """The initial value of a weight, in ``param_dtype``, with the right fan-in and fan-out.

        Args:
            shape: All the axes of the weight, in its order. The outputs are those that no other
                argument names.
            init: A JAX initialiser, or None for ``default``. It sees ``(*kernel, inputs,
                outputs)``, where each of the last two is the product of its axes.
            rngs: The source of the key. Needed only for random values.
            default: A number, or a function of a shape and a key, such as ``na.normal``. For a
                complex weight, it draws the real and the imaginary parts.
            inputs: The axes that the layer sums over. None is for a bias or a scale, which
                ``init`` sees as flat.
            kernel: The spatial axes of a convolution.
            blocks: The axes along which several maps are packed, such as gates or groups.
                ``init`` draws each map separately.

        Returns:
            A Tensor. If ``init`` gives metadata, as ``nnx.with_partitioning`` does, it is the
            ``raw_value`` of an ``nnx.VariableMetadata``, which ``nn.Param`` takes in its place.

        Example:
            >>> he_normal = jax.nn.initializers.he_normal()
            >>> weight = nn.Layer().initial_value(
            ...     {"out": 500, "a": 5, "b": 10}, he_normal, nnx.Rngs(0),
            ...     default=na.normal, inputs=("a", "b"),
            ... )
            >>> round(weight.var().item() * 5 * 10, 1)
            2.0
        """
        op = self._op
        shape = self.read_shape(shape)
        summed = () if inputs is None else as_names(op, inputs)
        kernel = as_names(op, kernel)
        blocks = as_names(op, blocks)
        if inputs is None and (kernel or blocks):
            raise TypeError(f"{op} needs inputs= for a weight that has kernel= or blocks=.")
        not_outputs = distinct(op, (*summed, *kernel, *blocks))
        positions(op, shape, not_outputs)

        if init is None:
            if callable(default):
                return self._drawn(default, shape, rngs)
            if isinstance(default, int | float):
                return self._filled(shape, default)
            values = na.full(shape, default, dtype=self.param_dtype)
        elif inputs is None:
            key = None if rngs is None else self._key(rngs)
            if init is jax.nn.initializers.zeros:  # Which would compile for each size.
                return self._filled(shape, 0)
            values = initialised(op, init, key, self.param_dtype, [shape], NO_AXES)
        else:
            dims = [*map(shape.pick, kernel), shape.pick(*summed), shape.without(*not_outputs)]
            key = self._key(rngs)
            values = initialised(op, init, key, self.param_dtype, dims, shape.pick(*blocks))
        return transformed(values, lambda x: stored(x, shape, self.param_dtype))

    def _filled(self, shape: Shape, value: float) -> Tensor:
        with same_for_all_layers():
            return na.full(shape, value, dtype=self.param_dtype)

    @drawing_once()
    def _drawn(
        self, draw: Callable[[Shape, jax.Array], Tensor], shape: Shape, rngs: nnx.Rngs | None
    ) -> Tensor:
        dtype = self.param_dtype

        def part(key: jax.Array) -> Tensor:
            return stored(draw(shape, key), shape, dtype)

        key = self._key(rngs)
        if dtype.kind == "c":
            return part(key) + part(self._key(rngs)) * 1j
        if is_mapped(key) and _reads_only_its_key(draw):
            result = jax.ShapeDtypeStruct(tuple(shape.values()), dtype)
            return Tensor(for_each_layer(lambda key: part(key).array, key, result), shape)
        return part(key)

    def _key(self, rngs: nnx.Rngs | None) -> Any:
        return as_key(self._op, next_key(as_rngs(self._op, rngs).params))

    def _param(self, values: Tensor, *dims: Shape) -> Param:
        """A variable for ``values``. In a PyTorch state dict, each of ``dims`` is one dimension."""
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
        summed = joined(self._op, *inputs)
        shape = joined(self._op, outputs, summed)
        uniform = partial(na.uniform, low=-bound, high=bound)
        values = self.initial_value(
            shape, init, rngs, default=uniform, inputs=summed, blocks=blocks
        )
        return self._param(values, outputs, *inputs)

    def _new_bias(
        self, init: Initializer | None, rngs: nnx.Rngs, bound: float, shape: Shape
    ) -> Param:
        """A bias, by default uniform within ``bound``."""
        uniform = partial(na.uniform, low=-bound, high=bound)
        return self._param(self.initial_value(shape, init, rngs, default=uniform), shape)

    # Reading weights and inputs, in the dtype to compute in.

    def _cast(self, x: Tensor) -> Tensor:
        return x if self.dtype is None or x.dtype == self.dtype else x.astype(self.dtype)

    @overload
    def read_weight(self, variable: Variable, shape: Shape | None = None) -> Tensor: ...
    @overload
    def read_weight(self, variable: None, shape: Shape | None = None) -> None: ...
    @untabulated
    def read_weight(self, variable: Variable | None, shape: Shape | None = None) -> Tensor | None:
        """The value of a weight, in the dtype to compute in.

        Args:
            variable: An ``nn.Param`` or another named variable, or None, which gives None.
            shape: The axes that it must have, which the result has in this order. A user may have
                assigned one in any order.
        """
        if variable is None:
            return None
        weight = self._cast(variable.tensor)
        if shape is None:
            return weight
        names = tuple(shape)
        if weight.names == names and list(weight.array.shape) == [shape[name] for name in names]:
            return weight
        if weight.shape != shape:
            is_stack = set(shape) < set(weight.names)
            fix = (
                " Call a stack of layers through na.vmap, na.scan or nn.Stack." if is_stack else ""
            )
            raise AxisError(
                f"{self._op} needs a weight of shape {shape}, but it holds {weight.shape}.{fix}"
            )
        return weight.permute(shape)

    @untabulated
    def read_input(self, x: Tensor, shape: Shape) -> Tensor:
        """Check that ``x`` has the axes ``shape``, and convert it to the dtype to compute in."""
        op = self._op
        require_axes(op, shape_of(op, x), shape)
        return self._cast(x)
