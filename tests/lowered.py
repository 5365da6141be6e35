"""What a program would cost on an accelerator, read from the StableHLO that is lowered for it."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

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


def _multiplications(product) -> int:
    numbers = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    shape = product.operands[0].type.shape
    return _size(product.result) * math.prod(shape[i] for i in numbers.lhs_contracting_dimensions)


class Cost(NamedTuple):
    steps: float
    """How many times the bodies of its loops run, one after another."""
    multiplications: float
    """Those of its matrix products, in every step."""
    largest: int
    """The elements in its largest array, even if XLA would fuse that away."""
    interface: int
    """The elements in all of its operands and results."""
    products: set[str]
    """The dtypes that its matrix products and convolutions multiply, such as ``"f32 HIGHEST"``."""
    operations: Counter[str]
    """How often each operation, or target of a custom call, occurs once calls are inlined."""
    text: str


def cost(traced, platform: str) -> Cost:
    """The cost of a ``jax.jit(f).trace(...)``."""
    lowered = traced.lower(lowering_platforms=(platform,))
    module = lowered.compiler_ir().operation
    functions = {each.attributes["sym_name"].value: each for each in _operations(module)}
    sizes = {0}
    products = set()

    @cache
    def totals_of_function(name):
        return totals_within(functions[name])

    def totals_within(parent):
        """The steps, multiplications and operations."""
        steps, multiplications, counts = 0, 0, Counter()
        for operation in _operations(parent):
            name = operation.name.removeprefix("stablehlo.")
            counts[name] += 1
            sizes.update(map(_size, operation.results))
            if name == "custom_call":
                counts[operation.attributes["call_target_name"].value] += 1
            if name in ("dot_general", "convolution"):
                precision = " HIGHEST" if _asks_for_highest(operation) else ""
                products.update(f"{x.type.element_type}{precision}" for x in operation.operands)
            if name == "dot_general":
                multiplications += _multiplications(operation)
            if name == "func.call":
                within = totals_of_function(operation.attributes["callee"].value)
            elif len(operation.regions):
                within = totals_within(operation)
            else:
                continue
            inner_steps, inner_multiplications, inner_counts = within
            repeats = _trip_count(operation) if name == "while" else 1
            steps += repeats * max(inner_steps, 1) if name == "while" else inner_steps
            multiplications += inner_multiplications and repeats * inner_multiplications
            counts.update(inner_counts)
        return steps, multiplications, counts

    steps, multiplications, counts = totals_of_function("main")
    main = functions["main"].regions[0].blocks[0]
    interface = sum(map(_size, [*main.arguments, *list(main.operations)[-1].operands]))
    return Cost(steps, multiplications, max(sizes), interface, products, counts, lowered.as_text())
