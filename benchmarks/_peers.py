"""Which of the optional peers take part.

``WITHOUT="torch.compile Haliax"`` in the environment leaves out those that it names. A peer that is
not installed is left out too.
"""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec

MODULES = {"torch.compile": "torch", "Haliax": "haliax"}


@cache
def takes_part(peer):
    """Whether to run an optional peer. If not, a line says why, once."""
    without = os.environ.get("WITHOUT", "").split()
    if unknown := set(without) - set(MODULES):
        raise SystemExit(
            f"WITHOUT names {', '.join(sorted(unknown))}, but only these peers are optional: "
            f"{', '.join(MODULES)}"
        )
    if peer in without:
        print(f"{peer} is left out, as WITHOUT asks.")
        return False
    if find_spec(MODULES[peer]) is None:
        print(f"{peer} is left out, as it is not installed.")
        return False
    return True


def haliax_side():
    """The module with Haliax's side of the suites, or None if Haliax takes no part."""
    return import_module("benchmarks._haliax") if takes_part("Haliax") else None
