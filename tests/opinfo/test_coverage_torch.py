"""Each name in the OpInfo database is compared on its samples, or has a spelling or a reason."""

from tests.opinfo.database import OPS
from tests.opinfo.registry import TRANSLATORS
from tools.counterparts import ROWS, torch_ops
from tools.counterparts.rows import Absent, Spelt


def in_database(name):
    """OpInfo's name for a function or method. It lists a draw in place without the underscore."""
    if name.startswith("torch."):
        return name.removeprefix("torch.").removeprefix("Tensor.").removesuffix("_")
    return name.replace("F.", "nn.functional.")


def listed(rows, kind):
    return {in_database(name) for row in rows if isinstance(row, kind) for name in row.names}


NAMES = {op.name for op in OPS.values()}
COMPARED = {OPS[entry].name for entry in TRANSLATORS}
ONLY_SPELT = listed(ROWS, Spelt) & NAMES - COMPARED
ABSENT = listed(ROWS, Absent) & NAMES | set(torch_ops.INTERNAL.names)


def test_every_name_is_accounted_for_once():
    assert sorted([*COMPARED, *ONLY_SPELT, *ABSENT]) == sorted(NAMES)


def test_the_table_of_the_rest_has_nothing_else():
    rows = [row for section in torch_ops.SECTIONS.values() for row in section]
    assert listed(rows, Spelt | Absent) <= NAMES - COMPARED


def test_no_counterpart_is_lost():
    assert len(COMPARED) >= 450
    assert len(COMPARED | ONLY_SPELT) >= 450
