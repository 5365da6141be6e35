"""Recognising a random key that was passed in another argument's place."""

from __future__ import annotations

from named_axis.checks.arguments import as_key


def _is_key(value: object) -> bool:
    try:
        as_key("", value)
    except TypeError:
        return False
    return True


def require_key_in_place(op: str, usage: str, key: object, **others: object) -> None:
    """Check that ``key`` was not swapped with one of the ``others``. ``usage`` is their order."""
    if _is_key(key):
        return
    for name, value in others.items():
        if _is_key(value):
            raise TypeError(f"{op} got a random key as its {name}. The order is {op}({usage}).")
