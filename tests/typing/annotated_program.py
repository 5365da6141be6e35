"""Annotations with axes, which mypy and pyright have to take for plain Tensors.

Both report an ignore that is not needed, so each one below is a mistake that both catch.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from typing import TypeAlias, assert_type

import named_axis as na
from named_axis import Tensor
from named_axis.typing import Bool, Float, Int, Shaped

Hidden: TypeAlias = Float[Tensor, "*batch embed=2"]


@na.checked
def lookup(
    table: Float[Tensor, "vocab embed"],
    tokens: Int[Tensor, " time"],
    mask: Bool[Tensor, "time ..."] | None = None,
    *others: Shaped[Tensor, " ..."],
) -> tuple[Hidden, Float[Tensor, ""]]:
    assert_type(table, Tensor)
    assert_type(tokens, Tensor)
    assert_type(mask, Tensor | None)
    assert_type(others, tuple[Tensor, ...])
    return table.gather("vocab", tokens), table.sum()


class Layer:
    @na.checked
    def __call__(self, x: Hidden, more: list[na.typing.Float[Tensor, "a b"]]) -> Hidden:
        assert_type(more, list[Tensor])
        return x

    @staticmethod
    @na.checked
    def halved(x: Hidden) -> Hidden:
        return x / 2


def mistakes(x: Float[Tensor, "batch embed"]) -> None:
    x.sofmax("embed")  # type: ignore[attr-defined]
    x.numpy()  # type: ignore[attr-defined]
    len(x)  # type: ignore[arg-type]
    lookup(x)  # type: ignore[call-arg]
    lookup(x, [0, 1])  # type: ignore[arg-type]
    Layer().halved(x).sofmax("embed")  # type: ignore[attr-defined]


if __name__ == "__main__":  # What the checkers accept also runs.
    hidden, total = lookup(na.ones({"vocab": 3, "embed": 2}), Tensor([0, 2], "time"))
    assert_type(total, Tensor)
    assert_type(Layer()(Layer.halved(hidden), []), Tensor)
