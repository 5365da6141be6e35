"""Sharding across processes. The tests within one process are in tests/meshes."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.helpers import python
from tests.named_axis.training import batch, start, train

WORKER = """
import functools, json, sys
import jax
from jaxlib import _jax

# Gloo would listen on the host name's address, and JAX has no public option for that.
gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
import named_axis as na
from tests.named_axis.training import batch, start, train

mesh = jax.make_mesh((4,), ("all",))
state, x = na.shard((start(), batch()), mesh, {"batch": "all", "embed": "all"})
assert not x.array.is_fully_addressable and "other hosts" in repr(x)
print(json.dumps(train(state, x)[1]))
"""


@pytest.mark.slow
def test_two_processes_train_with_the_losses_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def work(rank):
        devices = dict(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
        return python("-c", WORKER, address, rank, timeout=200, **devices).stdout.splitlines()[-1]

    with ThreadPoolExecutor(2) as pool:
        for printed in pool.map(work, range(2)):
            np.testing.assert_allclose(json.loads(printed), train(start(), batch())[1], rtol=1e-5)
