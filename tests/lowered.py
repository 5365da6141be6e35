"""What a program would cost on an accelerator, read from the StableHLO that is lowered for it."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import jax
from jax.extend.mlir import ir

import named_axis as na
from tests.calls import floats


def abstract(dtype="bfloat16", **shape):
    """A Tensor with no data."""
    return jax.eval_shape(lambda: na.zeros(shape, dtype=dtype))


def with_gradient(call):
    """``call``, which also returns a gradient with respect to each float among its operands."""

    def both(*operands):
        def of_floats(*varied):
            replacements = iter(varied)
            result = call(*(next(replacements) if floats(x) else x for x in operands))
            return floats(result), result

        outputs, pullback, result = jax.vjp(of_floats, *floats(operands), has_aux=True)
        return result, pullback(outputs)

    return both


def _operations(operation) -> Iterator:
    """Those directly within an operation."""
    for region in operation.regions:
        for block in region.blocks:
            yield from (each.operation for each in block.operations)


def _everything(operation) -> Iterator:
    for each in _operations(operation):
        yield each
        yield from _everything(each)


def _size(value) -> int:
    is_array = isinstance(value.type, ir.RankedTensorType)
    return math.prod(value.type.shape) if is_array else 0


def _trip_count(loop) -> float:
    """A scan counts up to a constant. Any other loop may go on for ever."""
    condition = list(loop.regions[0].blocks[0].operations)[-1].operands[0].owner
    limit = condition.operands[-1].owner
    if condition.name != "stablehlo.compare" or getattr(limit, "name", "") != "stablehlo.constant":
        return math.inf
    return ir.DenseIntElementsAttr(limit.attributes["value"])[0]


def _asks_for_highest(product) -> bool:
    attributes = product.attributes
    return "precision_config" in attributes and "HIGHEST" in str(attributes["precision_config"])


class Cost(NamedTuple):
    steps: float
    """How many times the bodies of its loops run, one after another."""
    largest: int
    """The elements in its largest array, even if XLA would fuse that away."""
    interface: int
    """The elements in all of its operands and results."""
    products: set[str]
    """The dtypes that its matrix products and convolutions multiply, such as ``"f32 HIGHEST"``."""
    operations: set[str]
    """The names of its operations, and the targets of its custom calls."""


def cost(traced, platform: str) -> Cost:
    """The cost of a ``jax.jit(f).trace(...)``."""
    module = traced.lower(lowering_platforms=(platform,)).compiler_ir().operation
    functions = {each.attributes["sym_name"].value: each for each in _operations(module)}

    @cache
    def steps_of_function(name):
        return steps(functions[name])

    def steps(operation):
        if operation.name == "func.call":
            return steps_of_function(operation.attributes["callee"].value)
        within = sum(map(steps, _operations(operation)))
        if operation.name == "stablehlo.while":
            return _trip_count(operation) * max(within, 1)
        return within

    largest = 0
    products = set()
    names = set()
    for operation in _everything(module):
        names.add(operation.name.removeprefix("stablehlo."))
        largest = max([largest, *map(_size, operation.results)])
        if operation.name == "stablehlo.custom_call":
            names.add(operation.attributes["call_target_name"].value)
        if operation.name in ("stablehlo.dot_general", "stablehlo.convolution"):
            precision = " HIGHEST" if _asks_for_highest(operation) else ""
            products |= {f"{x.type.element_type}{precision}" for x in operation.operands}
    main = functions["main"].regions[0].blocks[0]
    interface = sum(map(_size, [*main.arguments, *list(main.operations)[-1].operands]))
    return Cost(steps_of_function("main"), largest, interface, products, names)
