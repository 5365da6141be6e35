"""Our spelling of each function of other libraries, or the reason why there is none.

``make generate`` writes the tables of ``docs/from-pytorch.md`` from these rows, and
``tests/test_counterparts_torch.py`` runs both sides of each. A call is source code over the
variables of ``operands``.
"""

from tools.counterparts import array_api, torch_nn, torch_ops

TABLES = {"PyTorch": torch_nn.SECTIONS | torch_ops.SECTIONS, "The standard": array_api.SECTIONS}
"""The sections of the page, by the heading of their first column."""

ROWS = [row for table in TABLES.values() for section in table.values() for row in section]
