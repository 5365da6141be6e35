"""The variables that the rows use."""

from typing import NamedTuple


class Operands(NamedTuple):
    variables: str
    axes: str
    """In PyTorch's order, with extents. ``spatial`` stands for as many as the call has."""
    kind: str


SPATIAL = {"d": 4, "h": 6, "w": 8}
KERNEL_EXTENT = 3

OPERANDS = [
    Operands("x y z", "batch=3 c=4", "floats"),
    Operands("p q", "batch=3 c=4", "probabilities"),
    Operands("i j", "batch=3 c=4", "ints"),
    Operands("m n", "batch=3 c=4", "bools"),
    Operands("zs", "batch=3 c=4", "complex numbers"),
    Operands("labels", "batch=3", "ints"),
    Operands("signs", "batch=3", "signs"),
    Operands("u v", "c=4", "probabilities"),
    Operands("weight", "out=5 c=4", "floats"),
    Operands("a", "row=4 col=4", "floats"),
    Operands("s", "row=4 col=4", "a positive definite matrix"),
    Operands("b", "row=4", "floats"),
    Operands("seq", "time=7 batch=3 c=4", "floats"),
    Operands("grid", "batch=3 c=4 spatial", "floats"),
    Operands("kernel", "out=5 c=4 spatial", "weights"),
]
