import pickle

import pytest

from named_axis import Axis, AxisError, Dim, Shape


def test_an_axis_is_a_string():
    batch = Axis("batch")
    assert {"batch": 1}[batch] == 1
    assert batch.of(32) == Dim("batch", 32)


def test_a_shape_keeps_its_order_but_does_not_compare_it():
    shape = Shape([Axis("b").of(2), Axis("a").of(3)])
    assert list(shape.items()) == [("b", 2), ("a", 3)]
    assert shape == Shape(a=3, b=2) == {"a": 3, "b": 2} != Shape(a=2, b=3)
    assert hash(shape) == hash(Shape(a=3, b=2))
    assert list(pickle.loads(pickle.dumps(shape)).items()) == list(shape.items())


def test_pick_and_without():
    shape = Shape(a=1, b=2, c=3)
    assert list(shape.pick("c", "a").items()) == [("c", 3), ("a", 1)]
    assert list(shape.without("b")) == ["a", "c"]
    with pytest.raises(AxisError, match="no axis 'd'"):
        shape.without("d")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Axis(""), AxisError, "empty"),
        (lambda: Axis("a b"), AxisError, r"pass a tuple: \('a', 'b'\)"),
        (lambda: Axis("a,b"), AxisError, "tuple"),
        (lambda: Axis(0), TypeError, "string"),
        (lambda: Axis("a").of(-1), AxisError, "negative"),
        (lambda: Shape(a=2.0), TypeError, "int extent"),
        (lambda: Shape((2, 3)), TypeError, "names and extents"),
        (lambda: Shape([Dim("a", 1), Dim("a", 1)]), AxisError, "twice"),
    ],
)
def test_bad_names_and_extents(make, error, message):
    with pytest.raises(error, match=message):
        make()
