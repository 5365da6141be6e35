"""The inputs and reasons that many rows share."""

from named_axis.core import registry
from tests.calls import Input, Recipe, mask, positive

# By path, because an op in a namespace may have the name of one outside it.
OPS = {
    path.removeprefix("Tensor."): op.function
    for op in registry.all_ops()
    if op.namespace != "losses"
    for path in op.paths
}

X, CUBE, ROW = Input("batch a"), Input("a batch b"), Input("a")
POSITIVE, POSITIVE_ROW = Input("batch a", positive), Input("a", positive)
MASK, MASK_ROW = Input("batch a", mask), Input("a", mask)
IMAGE, YX = Input("c y x"), ("y", "x")
# Against the stored order, so that an op which went by position would break ties differently.
BA, XY = ("b", "a"), ("x", "y")

NO_NAMES = "It takes no name, and has no second operand to disagree with."
ANY_NAMES = "It pairs up whatever axes it is given."
EVERY_AXIS = "Its argument lists every axis."


def each(names, *args, **kwargs):
    return [Recipe(OPS[name], *args, **kwargs) for name in names.split()]


def unary(names, x):
    return [recipe.exempt(wrong_name=NO_NAMES) for recipe in each(names, x)]


def unbatched(axes):
    return Input(axes, extra="never")
