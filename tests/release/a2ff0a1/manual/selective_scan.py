"""Mamba's selective scan: a linear recurrence whose coefficients depend on the input.

Each channel has a small state, which every step decays, writes to and reads from::

    state[t] = exp(step[t] * rate) * state[t - 1] + step[t] * x[t] * write[t]
    y[t] = sum(state[t] * read[t]) + skip * x[t]

Any other axis, such as a batch, passes through.
"""

import jax

import named_axis as na
from named_axis import Tensor
from named_axis.typing import Float


def compose(earlier, later):
    """Two steps of ``state = decay * state + drive`` as one. This is associative."""
    earlier_decay, earlier_drive = earlier
    decay, drive = later
    return decay * earlier_decay, decay * earlier_drive + drive


@na.checked
def selective_scan(
    x: Float[Tensor, "*batch time channel"],
    step: Float[Tensor, "*batch time channel"],
    rate: Float[Tensor, "channel state"],
    write: Float[Tensor, "*batch time state"],
    read: Float[Tensor, "*batch time state"],
    skip: Float[Tensor, " channel"],
) -> Float[Tensor, "*batch time channel"]:
    decay = step.outer(rate).exp()
    drive = (step * x).outer(write)
    _, states = na.associative_scan(compose, "time")((decay, drive))
    return states.contract(read, "state") + skip * x


def selective_layer(x, weights):
    """The scan, with the input choosing how far to step, what to write and what to read."""
    step = (x * weights["step"]).softplus()
    write = x.contract(weights["write"], "channel")
    read = x.contract(weights["read"], "channel")
    return selective_scan(x, step, -weights["log_rate"].exp(), write, read, weights["skip"])


def initial_weights(key, channels, states):
    write_key, read_key = jax.random.split(key)
    shape = {"channel": channels, "state": states}
    return {
        "step": na.ones({"channel": channels}),
        "write": na.normal(shape, key=write_key) * channels**-0.5,
        "read": na.normal(shape, key=read_key) * channels**-0.5,
        "log_rate": (na.arange("state", states) + 1).ln().broadcast_to(shape),
        "skip": na.ones({"channel": channels}),
    }


if __name__ == "__main__":
    x = na.normal({"batch": 2, "time": 256, "channel": 16}, key=jax.random.key(0))
    weights = initial_weights(jax.random.key(1), channels=16, states=8)
    print(jax.jit(selective_layer)(x, weights))
