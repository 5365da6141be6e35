import jax
import torch

from examples import selective_scan
from tests import parity


def test_the_layer_matches_a_loop_over_time():
    weights = selective_scan.initial_weights(jax.random.key(0), channels=3, states=3)

    def ours(x, *values):
        return selective_scan.selective_layer(x, dict(zip(weights, values, strict=True)))

    def loop(xs, step_weight, write, read, log_rate, skip):
        state = torch.zeros(3, 3, 3)
        ys = []
        for x in xs:
            step = torch.nn.functional.softplus(x * step_weight)[..., None]
            drive = step * x[..., None] * (x @ write)[:, None]
            state = (-step * log_rate.exp()).exp() * state + drive
            ys.append((state * (x @ read)[:, None]).sum(-1) + skip * x)
        return torch.stack(ys)

    inputs = [parity.normal("time=7 batch channel")]
    inputs += [parity.Input(w.names, w.to_numpy()) for w in weights.values()]
    parity.check(parity.Case("selective scan", ours, loop, inputs), jax.jit)
