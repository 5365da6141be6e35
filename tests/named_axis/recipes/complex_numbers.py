"""Making complex numbers, and taking them apart."""

import named_axis as na
from tests.calls import Input, Recipe, complex_valued
from tests.named_axis.recipes.common import NO_NAMES, POSITIVE, ROW, X

Z = Input("batch a", complex_valued)

RECIPES = [
    Recipe(na.real, Z).like(lambda torch, z: z.real).exempt(wrong_name=NO_NAMES),
    Recipe(na.imag, Z).like(lambda torch, z: z.imag).exempt(wrong_name=NO_NAMES),
    Recipe(na.conj, Z).like(lambda torch, z: z.conj()).exempt(wrong_name=NO_NAMES),
    Recipe(na.angle, Z).like(lambda torch, z: z.angle()).exempt(wrong_name=NO_NAMES),
    Recipe(na.complex, X, ROW).like(lambda torch, re, im: torch.complex(re, im)),
    Recipe(na.polar, POSITIVE, ROW).like(lambda torch, r, phase: torch.polar(r, phase)),
]
