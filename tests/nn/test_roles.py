"""The roles of parameters, and what optax does with them."""

import pickle

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
from tests.helpers import ROOT
from tests.release.stored import script

E, HEADS, TAPS = {"e": 4}, {"head": 2, "dim": 4}, {"y": 2, "x": 2}
BIAS, TABLE = "bias", "table"
MATRIX = (1,), (0,)  # Inputs, then outputs.
FLAX_MATRIX = (0,), (1,)
RATE = 0.1


def roles(model):
    """For each dotted path: ``BIAS``, ``TABLE``, or the positions of inputs and outputs."""
    decays = dict(nnx.to_flat_state(nn.decay_mask(model)))
    dimensions = dict(nnx.to_flat_state(nn.muon_dimensions(model)))
    assert (
        set(decays) == set(dimensions) == set(nnx.to_flat_state(nnx.state(model, nnx.Param)).paths)
    )
    assert all(decays[path] for path in decays if dimensions[path])
    return {
        ".".join(map(str, path)): dimensions[path] or (TABLE if decays[path] else BIAS)
        for path in decays
    }


class Holder(nnx.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    def __call__(self, x):
        return x


def param(*names, **metadata):
    return nn.Param(na.zeros(dict.fromkeys(names, 2)), **metadata)


def own_parameters(rngs):
    return Holder(
        vector=param("e"),
        head_bias=param("head", "dim"),
        position_embedding=param("t", "e"),
        weight=param("o", "e"),
        copied=param("head", "dim", "e", torch_shape=(4, 2)),
        experts=param("e", "expert", "o", inputs="e", blocks="expert"),
        shift=param("head", "dim", inputs=None),
        table=param("t", "e", inputs=()),
        kernel=nnx.Param(np.zeros((2, 2), np.float32)),
    )


# The roles that are not BIAS.
CASES = {
    "Linear": (lambda r: nn.Linear(E, HEADS, rngs=r), {"weight": ((2,), (0, 1))}),
    "Bilinear": (lambda r: nn.Bilinear(E, E, HEADS, rngs=r), {"weight": ((2, 3), (0, 1))}),
    "Embedding": (lambda r: nn.Embedding({"v": 4}, HEADS, rngs=r), {"weight": TABLE}),
    "PReLU": (lambda r: nn.PReLU(HEADS), {}),
    "norms": (lambda r: Holder(a=nn.LayerNorm(HEADS), b=nn.RMSNorm(HEADS), c=nn.BatchNorm(E)), {}),
    "Conv": (lambda r: nn.Conv(E, E, TAPS, rngs=r), {"weight": ((1, 2, 3), (0,))}),
    "ConvTranspose": (
        lambda r: nn.ConvTranspose(E, E, TAPS, rngs=r),
        {"weight": ((0, 2, 3), (1,))},
    ),
    "RNN": (
        lambda r: nn.RNN(E, HEADS, axis="t", rngs=r),
        {"weight_ih_l0": ((2,), (0, 1)), "weight_hh_l0": ((2, 3), (0, 1))},
    ),
    "LSTM": (
        lambda r: nn.LSTM(E, E, axis="t", num_layers=2, rngs=r),
        {f"weight_{kind}_l{layer}": ((2,), (1,)) for kind in ("ih", "hh") for layer in (0, 1)},
    ),
    "projected LSTM": (
        lambda r: nn.LSTM(E, E, axis="t", proj_size=2, rngs=r),
        {"weight_ih_l0": ((2,), (1,)), "weight_hh_l0": ((2,), (1,)), "weight_hr_l0": MATRIX},
    ),
    "GRUCell": (
        lambda r: nn.GRUCell(E, HEADS, rngs=r),
        {"weight_ih": ((3,), (1, 2)), "weight_hh": ((3, 4), (1, 2))},
    ),
    "EmbeddingBag": (lambda r: nn.EmbeddingBag(E, HEADS, axis="t", rngs=r), {"weight": TABLE}),
    "WeightNorm": (
        lambda r: nn.WeightNorm(nn.Linear(E, HEADS, rngs=r)),
        {"layer.weight": ((2,), (0, 1))},
    ),
    "packed attention": (
        lambda r: nn.MultiheadAttention(E, 2, axis="t", rngs=r),
        {"in_proj_weight": ((3,), (1, 2)), "out_proj.weight": ((1, 2), (0,))},
    ),
    "grouped attention": (
        lambda r: nn.MultiheadAttention(E, 2, axis="t", kv_heads=1, rngs=r),
        {
            "q_proj_weight": ((3,), (0, 1, 2)),
            "k_proj_weight": ((2,), (0, 1)),
            "v_proj_weight": ((2,), (0, 1)),
            "out_proj.weight": ((1, 2, 3), (0,)),
        },
    ),
    "LoRA": (
        lambda r: nn.LoRA(nn.Linear(HEADS, HEADS, rngs=r), 2, rngs=r),
        {"base.weight": ((2, 3), (0, 1)), "lora_a": ((1, 2), (0,)), "lora_b": ((2,), (0, 1))},
    ),
    "Flax": (
        lambda r: Holder(
            linear=nnx.Linear(2, 2, rngs=r),
            general=nnx.LinearGeneral(2, (2, 2), rngs=r),
            conv=nnx.Conv(2, 2, (2, 2), rngs=r),
            up=nnx.ConvTranspose(2, 2, (2,), transpose_kernel=True, rngs=r),
            einsum=nnx.Einsum("bxi,xoi->bxo", (2, 2, 2), (2, 2), rngs=r),
            embed=nnx.Embed(2, 2, rngs=r),
            norm=nnx.LayerNorm(2, rngs=r),
        ),
        {
            "linear.kernel": FLAX_MATRIX,
            "general.kernel": ((0,), (1, 2)),
            "conv.kernel": ((0, 1, 2), (3,)),
            "up.kernel": ((0, 2), (1,)),
            "einsum.kernel": ((2,), (1,)),
            "embed.embedding": TABLE,
        },
    ),
    "own": (
        own_parameters,
        {
            "position_embedding": TABLE,
            "weight": MATRIX,
            "copied": ((2,), (0, 1)),
            "experts": ((0,), (2,)),
            "table": TABLE,
            "kernel": FLAX_MATRIX,
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_roles_in_a_stack_and_alone(case):
    make, expected = CASES[case]
    stack = nnx.eval_shape(lambda: nn.Stack(make, {"stack": 2}, rngs=nnx.Rngs(0)))
    alone = roles(nnx.eval_shape(lambda: make(nnx.Rngs(0))))
    assert {path: role for path, role in alone.items() if role != BIAS} == expected

    def shifted(role):
        return role if isinstance(role, str) else tuple(tuple(i + 1 for i in s) for s in role)

    assert roles(stack.stacked) == {path: shifted(role) for path, role in alone.items()}


def test_a_weight_in_another_order_and_one_that_is_tied():
    rngs = nnx.Rngs(0)
    model = Holder(a=nn.Linear(E, {"v": 4}, bias=False, rngs=rngs))
    model.a.weight = nn.Param(model.a.weight.tensor.transpose())
    assert roles(model) == {"a.weight": ((0,), (1,))}
    model.b = nn.Embedding({"v": 4}, E, rngs=rngs)
    model.a.weight = model.b.weight
    assert roles(model) == {"a.weight": TABLE}


def test_the_layers_of_a_released_pickle():
    folder = ROOT / "tests" / "release" / "b1b4e49"
    model, _ = nnx.eval_shape(lambda: script(folder, "model").build(seed=0))
    assert roles(pickle.loads((folder / "model.pickle").read_bytes())) == roles(model)


def test_what_cannot_be_told_is_said():
    model = Holder(experts=param("expert", "o", "e"))
    with pytest.raises(AxisError, match="which axes of experts are its inputs"):
        nn.muon_dimensions(model)
    assert dict(nn.decay_mask(model)) == {"experts": True}
    with pytest.raises(AxisError, match="inputs=positions"):
        nn.muon_dimensions(Holder(w=nnx.Param(np.ones((2, 2, 2)))))
    assert roles(Holder(w=nnx.Param(np.ones((2, 2, 2)), inputs=1, blocks=0))) == {"w": ((1,), (2,))}
    with pytest.raises(AxisError, match=r"muon_dimensions, for w,.*'embd'"):
        nn.muon_dimensions(Holder(w=param("o", "embed", inputs="embd")))
    with pytest.raises(TypeError, match="decay_mask needs the model"):
        nn.decay_mask(nnx.state(model))


def make_block(rngs):
    adapted = nn.LoRA(nn.Linear(E, HEADS, rngs=rngs), 2, rngs=rngs)
    return nnx.Sequential(adapted, nn.RMSNorm(HEADS))


@pytest.fixture(scope="module")
def stack():
    return nn.Stack(make_block, {"layer": 2}, rngs=nnx.Rngs(0))


def through_flax(model, tx, grads, wrt):
    model = nnx.clone(model)
    optimizer = nnx.Optimizer(model, tx, wrt=wrt)
    nnx.jit(lambda model, optimizer: optimizer.update(model, grads))(model, optimizer)
    return nnx.state(model, wrt)


def through_optax(model, tx, grads, wrt):
    @jax.jit
    def step(params):
        updates, _ = tx.update(grads, tx.init(params), params)
        return optax.apply_updates(params, updates)

    return step(nnx.state(model, wrt))


def random_like(state):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), state)


def first_muon_step(gradient):
    """Newton-Schulz on a matrix ``(outputs, inputs)``, with Keller Jordan's scale."""
    x = gradient / np.linalg.norm(gradient)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return -RATE * max(1, len(x) / len(x.T)) ** 0.5 * x


@pytest.mark.parametrize(
    ("route", "wrt"),
    [(through_flax, nnx.Param), (through_optax, nnx.Param), (through_flax, nnx.LoRAParam)],
)
def test_muon_takes_each_layer_as_one_flat_matrix(stack, route, wrt):
    tx = optax.contrib.muon(RATE, muon_weight_dimension_numbers=nn.muon_dimensions(stack, wrt))
    old = nnx.state(stack, wrt)
    grads = random_like(old)
    new = route(stack, tx, grads, wrt)
    columns = {(0, "base", "weight"): 4, (0, "lora_a"): 4, (0, "lora_b"): 2}
    leaves = map(jax.tree.leaves, (old, new, grads))
    for path, before, after, grad in zip(nnx.to_flat_state(old).paths, *leaves, strict=True):
        step = np.asarray(after) - np.asarray(before)
        if width := columns.get(path[2:]):
            expected = [first_muon_step(each.reshape(-1, width)) for each in grad.astype(float)]
            np.testing.assert_allclose(step, np.reshape(expected, step.shape), atol=1e-5)
        else:  # Adam's first step is the same size everywhere.
            np.testing.assert_allclose(step / np.sign(-grad), np.abs(step).max(), rtol=1e-3)


@pytest.mark.parametrize("route", [through_flax, through_optax])
def test_adamw_decays_only_the_matrices(stack, route):
    tx = optax.adamw(RATE, weight_decay=1, mask=nn.decay_mask(stack))
    old = nnx.state(stack, nnx.Param)
    new = route(stack, tx, jax.tree.map(np.zeros_like, old), nnx.Param)
    leaves = map(jax.tree.leaves, (old, new))
    for path, before, after in zip(nnx.to_flat_state(old).paths, *leaves, strict=True):
        is_kept = path[2:] in {(0, "base", "bias"), (1, "weight")}
        np.testing.assert_allclose(after, np.asarray(before) * (1 if is_kept else 1 - RATE), 1e-6)
