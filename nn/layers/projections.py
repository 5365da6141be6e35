"""The weights of multi-head attention: from embeddings to heads, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from flax import nnx

from named_axis import Shape, Tensor
from named_axis.core.axes import minus, positions, require_axes
from named_axis.core.base import shape_of
from named_axis.typing import Initializer

from ..layers.dense import Linear
from ..variables.initialisers import NO_AXES
from ..variables.layer import Layer
from ..variables.shapes import Projection, each_unused, size
from ..variables.state import Param

ROLES = ("q", "k", "v")


class Parts(NamedTuple):
    """The names that an embedding is split into."""

    head: str
    group: str
    """The query heads that share one key head."""
    dim: str


class HeadProjections(Layer):
    """The base of ``MultiheadAttention``, whose constructor sets these attributes."""

    shape: Shape
    key_shape: Shape
    value_shape: Shape
    axis: str
    heads: int
    kv_heads: int
    head_dim: int
    in_proj_weight: Param | None
    in_proj_bias: Param | None
    # These exist only where the packed weight, or the packed bias, does not.
    q_proj_weight: Param
    k_proj_weight: Param
    v_proj_weight: Param
    q_proj_bias: Param
    k_proj_bias: Param
    v_proj_bias: Param
    out_proj: Linear
    _parts: Parts
    _role_axis: str
    _packed: Projection
    _projections: tuple[Projection, Projection, Projection]
    _output: Projection
    # By role, what a LoRA does to a projection's result. See `with_updates`.
    _updates: Mapping[str, Callable[..., Tensor]] = MappingProxyType({})

    def _new_in_weight(
        self,
        init: Initializer | None,
        rngs: nnx.Rngs,
        projection: Projection,
        blocks: Shape = NO_AXES,
    ) -> Param:
        """The weight of an input projection, by default Xavier's uniform."""
        outputs = projection.outputs
        bound = math.sqrt(6 / (size(outputs) + size(projection.inputs)))
        return self._new_weight(init, rngs, bound, outputs, projection.inputs, blocks=blocks)

    def _new_in_bias(self, init: Initializer | None, rngs: nnx.Rngs, shape: Shape) -> Param:
        return self._param(self.initial_value(shape, init, rngs, default=0), shape)

    def _local_names(self, taken: Iterable[str]) -> dict[str, str]:
        """A name for each axis that the projections make, which no operand of theirs has."""
        summed = [name for each in (self._packed, *self._projections) for name in each.inputs]
        return each_unused((*self._parts, self._role_axis), {*taken, *summed})

    def _split_heads(
        self, q: Tensor, k: Tensor, v: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, dict[str, str]]:
        """The projected queries, keys and values, and the names that their new axes were given."""
        is_self_attention = q is k is v
        q = self.read_input(q, self.shape)
        k = self.read_input(k, self.key_shape)
        v = self.read_input(v, self.value_shape)
        positions(self._op, q.shape, (self.axis,))
        other_axes = (
            *minus(q.names, self.shape),
            *minus(k.names, self.key_shape),
            *minus(v.names, self.value_shape),
        )
        local = self._local_names(other_axes)
        if is_self_attention and self.in_proj_weight is not None:  # One matmul for all three.
            weight = self.read_weight(self.in_proj_weight, self._packed.weight)
            bias = self.read_weight(self.in_proj_bias, self._packed.outputs)
            packed = _project(q, self._packed, weight, bias, local)
            each = zip(ROLES, packed.unstack(local[self._role_axis]), strict=True)
            q, k, v = [self._updated(role, q, y, local) for role, y in each]
        else:
            q, k, v = (self._project_one(index, x, local) for index, x in enumerate((q, k, v)))
        return q, k, v, local

    def _project_memory(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, whose new axes have the same names for any queries."""
        local = self._local_names((self.axis,))
        return (
            self._project_one(1, self.read_input(k, self.key_shape), local),
            self._project_one(2, self.read_input(v, self.value_shape), local),
        )

    def _split_heads_with_memory(
        self, q: Tensor, k: Tensor, v: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, dict[str, str]]:
        """As ``_split_heads``, for keys and values from ``_project_memory``."""
        q = self.read_input(q, self.shape)
        positions(self._op, q.shape, (self.axis,))
        stored = self._local_names((self.axis,))
        outputs = self._projections[1].outputs
        heads = Shape({stored[name]: extent for name, extent in outputs.items()})
        for x in (k, v):
            require_axes(f"{self._op} with a projected memory", shape_of(self._op, x), heads)
        other_axes = (*minus(q.names, self.shape), *minus(k.names, heads), *minus(v.names, heads))
        local = self._local_names(other_axes)
        names = {stored[name]: local[name] for name in outputs}
        return self._project_one(0, q, local), k.rename(names), v.rename(names), local

    def _project_one(self, index: int, x: Tensor, local: dict[str, str]) -> Tensor:
        """Apply the projection of ``ROLES[index]``, whether its weights are packed or not."""
        role = ROLES[index]
        variable, projection = self._stored_projection(role)
        if self.in_proj_weight is None:
            weight = self.read_weight(variable, projection.weight)
        else:
            weight = self.read_weight(variable, self._packed.weight).select(self._role_axis, index)
        if self.in_proj_bias is None:
            bias = self.read_weight(getattr(self, f"{role}_proj_bias", None), projection.outputs)
        else:
            biases = self.read_weight(self.in_proj_bias, self._packed.outputs)
            bias = biases.select(self._role_axis, index)
        return self._updated(role, x, _project(x, projection, weight, bias, local), local)

    def _stored_projection(self, role: str) -> tuple[Param, Projection]:
        """The variable that holds a projection, maybe with others, and its names for the axes."""
        if role == "out":
            return self.out_proj.weight, self._output
        projection = self._projections[ROLES.index(role)]
        if self.in_proj_weight is None:
            return getattr(self, f"{role}_proj_weight"), projection
        weight = self._packed.weight.without(self._role_axis)
        return self.in_proj_weight, replace(projection, inputs=self._packed.inputs, weight=weight)

    def _updated(self, role: str, x: Tensor, y: Tensor, local: dict[str, str]) -> Tensor:
        """``y``, which is ``x`` projected to the heads, with the update of any adapter."""
        if role not in self._updates:
            return y
        _, projection = self._stored_projection(role)
        outputs = {name: local[name] for name in projection.outputs}
        return self._updates[role](x, y, projection.summed, outputs)

    def _split_groups(self, x: Tensor | None, local: dict[str, str]) -> Tensor | None:
        """A mask or a bias for each head, split as the query heads are."""
        head = local[self._parts.head]
        if self.kv_heads == self.heads or not isinstance(x, Tensor) or head not in x.names:
            return x
        group = local[self._parts.group]
        return x.split(head, {head: self.kv_heads, group: self.heads // self.kv_heads})

    def _merge_groups(self, x: Tensor, local: dict[str, str]) -> Tensor:
        """The inverse of ``_split_groups``."""
        head = local[self._parts.head]
        return x if self.kv_heads == self.heads else x.merge((head, local[self._parts.group]), head)

    def _merge_heads(self, y: Tensor, local: dict[str, str]) -> Tensor:
        """The output projection, over the heads under their local names."""
        weight = self.read_weight(self.out_proj.weight, self._output.weight)
        bias = self.read_weight(self.out_proj.bias, self.shape)
        summed = {local[name]: stored for name, stored in self._output.summed.items()}
        merged = y.linear(weight, summed, bias)
        return self._updates["out"](y, merged, summed, {}) if "out" in self._updates else merged


Heads = TypeVar("Heads", bound=HeadProjections)


def find_projection(layer: HeadProjections, role: str) -> tuple[Param, dict[str, int], Projection]:
    """The variable that holds a projection, the index of its part there, and its axes."""
    variable, projection = layer._stored_projection(role)
    part = {layer._role_axis: ROLES.index(role)} if variable is layer.in_proj_weight else {}
    return variable, part, projection


def with_updates(layer: Heads, updates: Mapping[str, Callable[..., Tensor]]) -> Heads:
    """A layer with the same variables, which applies these updates to its projections' results."""
    copy = nnx.clone(layer, variables=False)
    copy._updates = updates
    return copy


def _project(
    x: Tensor, projection: Projection, weight: Tensor, bias: Tensor | None, local: dict[str, str]
) -> Tensor:
    """``linear``, with the outputs under their ``local`` names."""
    outputs = {name: local[name] for name in projection.outputs}
    if bias is not None:
        bias = bias.rename(outputs)
    return x.linear(weight.rename(outputs), projection.summed, bias)
