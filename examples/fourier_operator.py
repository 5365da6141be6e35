"""A Fourier neural operator learns to advance Burgers' equation, on a grid of any size.

The equation is ``u_t + (DRIFT + u) u_x = VISCOSITY u_xx``, with ``x`` round a circle.
"""

import jax
import optax

import named_axis as na

VISCOSITY, DRIFT, DURATION = 0.2, 1.0, 1.0
LAYERS, BATCH, POINTS = 2, 16, 32
SIZES = na.Shape(channel=12, out=12, k=10)


def burgers(key, batch, points):
    """Random smooth states, and each of them ``DURATION`` later, by the Cole-Hopf transform."""
    k = na.fft.rfftfreq("k", points, 1 / points)

    def on_grid(spectrum):
        return na.fft.irfft(spectrum, {"k": "x"}, n=points, norm="forward")

    waves = na.normal({"batch": batch, "k": 3}, key, dtype=complex) / (na.arange("k", 3) + 1) ** 2
    potential = 0.3 * waves.pad_zeros("k", 1, k.extent("k") - 4)
    # This function of the potential obeys the heat equation, which each frequency solves alone.
    heat = (-on_grid(potential) / (2 * VISCOSITY)).exp()
    later = na.fft.rfft(heat, {"x": "k"}, norm="forward")
    later *= (-(VISCOSITY * k**2 + 1j * DRIFT * k) * DURATION).exp()
    return on_grid(1j * k * potential), -2 * VISCOSITY * on_grid(1j * k * later) / on_grid(later)


def initialise(key):
    keys = iter(jax.random.split(key, 2 + 2 * LAYERS))

    def weight(*axes, dtype=float):
        return na.normal(SIZES.pick(*axes), next(keys), std=0.2, dtype=dtype)

    def layer():
        return {
            "spectral": weight("k", "channel", "out", dtype=complex),
            "local": weight("channel", "out"),
            "bias": na.zeros(SIZES.pick("out")),
        }

    layers = [layer() for _ in range(LAYERS)]
    return {"embed": weight("channel"), "layers": layers, "read": weight("channel")}


def spectral_conv(h, weight):
    """Mix the channels of each low frequency by its own matrix, and drop the other frequencies."""
    low = na.fft.rfft(h, {"x": "k"}).narrow("k", 0, weight.extent("k"))
    return na.fft.irfft(low.contract(weight, "channel"), {"k": "x"}, n=h.extent("x"))


def predict(params, state):
    h = state.outer(params["embed"])
    for layer in params["layers"]:
        h = spectral_conv(h, layer["spectral"]) + h.contract(layer["local"], "channel")
        h = (h + layer["bias"]).gelu().rename("out", "channel")
    return h.contract(params["read"], "channel")


def relative_error(params, before, after):
    return ((predict(params, before) - after).norm("x") / after.norm("x")).mean()


def gradients(params, before, after):
    """JAX's gradient of a complex weight is the conjugate of the direction that optax needs."""
    grads = na.grad(relative_error)(params, before, after)
    return jax.tree.map(na.conj, grads, is_leaf=lambda x: isinstance(x, na.Tensor))


def train(key, steps=500):
    """The weights after ``steps`` batches, each of them new."""
    weights_key, data_key = jax.random.split(key)
    optimizer = optax.adam(optax.cosine_decay_schedule(2e-2, steps))

    @jax.jit(donate_argnums=(0, 1))
    def step(params, state, number):
        grads = gradients(params, *burgers(jax.random.fold_in(data_key, number), BATCH, POINTS))
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state

    params = initialise(weights_key)
    state = optimizer.init(params)
    for number in range(steps):
        params, state = step(params, state, number)
    return params


if __name__ == "__main__":
    params = train(jax.random.key(0))
    for points in (POINTS, 8 * POINTS):
        error = relative_error(params, *burgers(jax.random.key(1), 100, points))
        print(f"relative error on new states, at {points} points: {error:.1%}")
