"""Control flow, differentiation, adjoints and ``lift``. Private."""

from named_axis.transforms.control_flow import cond, scan, vmap, while_loop
from named_axis.transforms.lifting import lift

__all__ = ["cond", "lift", "scan", "vmap", "while_loop"]  # Released pickles look for them here.
