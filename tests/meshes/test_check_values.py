"""``check_values`` finds a bad value on any device of a mesh."""

import jax
import pytest
from jax.sharding import PartitionSpec

import named_axis as na
from named_axis import Tensor, losses
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import auto, explicit, put

pytestmark = pytest.mark.four_devices


def loss(x, labels, mask):
    return losses.cross_entropy(x, labels, "c", mask=mask, reduction="none")


def by_shard(f, **options):
    spec = PartitionSpec("data")
    return jax.shard_map(f, in_specs=spec, out_specs=spec, **options)


def scanned(*operands):
    return na.scan(lambda carry, row: (carry, loss(*row)), "batch")((), operands)[1]


def between_checks(x, labels, mask):
    return loss(x, 0 * labels, mask) + loss(by_shard(na.sin)(x), labels, mask)


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (loss, auto),
        (loss, explicit),
        (na.vmap(loss, "batch"), explicit),
        (by_shard(loss, check_vma=False), explicit),
        (by_shard(scanned), explicit),
        (between_checks, explicit),
    ],
)
def test_a_bad_label_on_one_device(f, kind):
    mesh = kind(data=4)
    operands = rand(batch=4, c=3), Tensor([0, 1, 7, 2], "batch"), Tensor([1, 1, 0, 1], "batch")
    x, labels, mask = (put(each, mesh, batch="data") for each in operands)
    checked = na.check_values(f)
    with jax.set_mesh(mesh):
        assert_close(checked(x, labels, mask), jax.jit(f)(x, labels, mask))
        with pytest.raises(IndexError, match="label 7"):
            checked(x, labels, na.ones_like(mask))
        with pytest.raises(ValueError, match="0 and 1, but got 2"):
            checked(x, labels, 2 * mask)
