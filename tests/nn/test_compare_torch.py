"""``nn.compare`` finds each planted fault at its module, and none in a port that is right."""

import copy
import threading
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from transformers.utils import ModelOutput

import named_axis as na
from named_axis import Tensor, nn

N = 4  # The extent of every axis, but for the two that make a head.
EMBED, HEADS = {"embed": N}, {"head": 2, "dim": 2}
RENAME = {"body.h": "layers", "ln": "norm", **{f"attn.{x}_proj": x for x in "qkvo"}}


def inputs(*names):
    values = np.random.default_rng(0).normal(size=[N] * len(names)).astype(np.float32)
    return Tensor(values, names).permute(names[::-1]), torch.tensor(values)


X, TORCH_X = inputs("batch", "time", "embed")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def linear(inputs=EMBED, outputs=EMBED):
    return nn.Linear(inputs, outputs, rngs=nnx.Rngs(0))


class Ours(nnx.Module):
    def __init__(self, call, **parts):
        self.call = call
        for name, part in parts.items():
            setattr(self, name, part)

    def __call__(self, *args, **kwargs):
        return self.call(self, *args, **kwargs)


class Theirs(torch.nn.Module):
    def __init__(self, call=None, **parts):
        super().__init__()
        self.call = call
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.call(self, *args, **kwargs)


def loaded(ours, theirs, **options):
    nn.load_torch_state_dict(ours, theirs.state_dict(), **options)
    ours.eval()
    return ours, theirs.eval()


# A small transformer. The port has no module for the attention, and its GELU is a function.


def torch_attention(self, x):
    q, k, v = (
        each(x).unflatten(-1, (2, 2)).transpose(1, 2)
        for each in (self.q_proj, self.k_proj, self.v_proj)
    )
    heads = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return self.o_proj(heads.transpose(1, 2).flatten(2)), None


def torch_block():
    def call(self, x):
        x = x + self.attn(self.ln(x))[0]
        return (x + self.mlp(x),)

    square = partial(torch.nn.Linear, N, N)
    return Theirs(
        call,
        ln=torch.nn.LayerNorm(N),
        attn=Theirs(torch_attention, **{f"{x}_proj": square() for x in "qkvo"}),
        mlp=torch.nn.Sequential(square(), torch.nn.GELU(), square()),
    )


def torch_transformer(self, x):
    for layer in self.body.h:
        (x,) = layer(x)
    return ModelOutput(features=x, logits=self.head(x))


class Block(nnx.Module):
    def __init__(self, rngs):
        self.norm = nn.LayerNorm(EMBED)
        self.q, self.k, self.v = (linear(EMBED, HEADS) for _ in range(3))
        self.o = linear(HEADS, EMBED)
        self.mlp = nnx.Sequential(linear(), na.gelu_exact, linear())
        self.renamed = ()

    def __call__(self, x):
        h = self.norm(x)
        axes = dict(feature="dim", query_axis="time", key_axis="time")
        x += self.o(
            na.attention(self.q(h), self.k(h), self.v(h), **axes).rename(dict(self.renamed))
        )
        return x + self.mlp(x)


@pytest.fixture(scope="module")
def transformers():
    torch.manual_seed(0)
    body = Theirs(h=torch.nn.ModuleList(torch_block() for _ in range(3)))
    theirs = Theirs(torch_transformer, body=body, head=torch.nn.Linear(N, N))
    layers = nn.Stack(Block, {"layer": 3}, rngs=nnx.Rngs(0))
    ours = Ours(lambda self, x: self.head(self.layers(x)), layers=layers, head=linear())
    return loaded(ours, theirs, rename=RENAME)


@pytest.fixture
def port(transformers):
    return nnx.clone(transformers[0])


@pytest.fixture
def compare(transformers, port):
    return partial(nn.compare, port, transformers[1], (X,), (TORCH_X,), rename=RENAME)


def test_a_right_port_agrees_at_every_module(compare):
    report = compare()
    assert report.first is None
    assert report.notes == ["The models agree."]
    pairs = {row.path: row.torch_path for row in report.rows}
    assert len(pairs) == 3 * 9 + 2
    assert pairs["layers.2.q"] == "body.h.2.attn.q_proj"
    assert all(row.error < 1e-5 and not row.differs for row in report.rows)
    assert str(report).splitlines()[2].split()[:4] == [
        "layers.0.q",
        "(batch,",
        "time,",
        "head*dim)",
    ]


def test_a_wrong_gelu_is_pinned_on_its_holder(port, compare):
    port.layers.stacked.mlp.layers[1] = na.gelu
    report = compare()
    assert report.first == "layers.0.mlp"
    assert report.notes == [
        "The first difference arises in layers.0.mlp, before it calls layers.0.mlp.2."
    ]
    assert [line.split()[0] for line in repr(report).splitlines() if "<-" in line] == [report.first]
    assert compare(rtol=1e-2).first is None
    assert compare(rtol=0, atol=1e-2).first is None


@pytest.mark.parametrize("eps", [1e-3, 1e-6])
def test_a_wrong_eps(port, compare, eps):
    port.layers.stacked.norm.eps = eps
    report = compare()
    assert report.first == "layers.0.norm"
    assert f"layers.0.norm has eps={eps:g}, and in PyTorch 1e-05." in report.notes


@pytest.mark.parametrize("unstacked", [False, True])
def test_a_transposed_square_weight_in_one_layer(port, compare, unstacked):
    weight = port.layers.stacked.mlp.layers[2].weight
    weight[1] = weight[1].T
    if unstacked:
        port.layers = port.layers.unstack()
    report = compare()
    assert report.first == "layers.1.mlp.2"
    assert "layers.1.mlp.2.weight is the transpose of" in report.notes[-1]


def test_heads_merged_the_wrong_way(port, compare):
    port.layers.stacked.renamed = (("head", "dim"), ("dim", "head"))
    assert compare().first == "layers.0"


def test_a_fault_in_the_models_own_code(port, compare):
    port.call = lambda self, x: self.head(self.layers(x * 1.01))
    assert compare().first == ""


def test_a_stack_that_the_model_loops_over(port, compare):
    port.call = lambda self, x: self.head(self.layers[-1](self.layers[1](self.layers[0](x))))
    assert compare().first is None
    port.layers.stacked.v.bias[2] += 1
    assert compare().first == "layers.2.v"


def test_nan_is_a_difference_even_in_both(transformers, port):
    theirs = copy.deepcopy(transformers[1])
    theirs.body.h[1].attn.k_proj.bias.data[0] = torch.nan
    report = nn.compare(*loaded(port, theirs, rename=RENAME), X, TORCH_X, rename=RENAME, rtol=9)
    assert report.first == "layers.1.k"
    assert report.notes[1:] == ["layers.1.k.bias holds NaN in our model and in PyTorch's model."]


def test_nan_in_one_models_weight(port, compare):
    port.head.bias[0] = jnp.nan
    assert compare().notes[1:] == [
        "head.bias holds NaN in our model.",
        "head.bias is not PyTorch's head.bias.",
    ]


def test_rename_may_be_a_function_that_knows_only_real_keys(transformers, port, compare):
    keys = {key: key for key in transformers[1].state_dict()}
    for old, new in RENAME.items():
        keys = {key: value.replace(old, new) for key, value in keys.items()}
    assert compare(rename=keys.__getitem__).rows == compare().rows


def test_without_rename_it_says_what_it_could_not_pair(port, compare):
    """Untrained norms all hold the same values."""
    report = compare(rename=None)
    assert report.notes[0].startswith("Checked only as part of their callers: layers")
    assert report.first is None
    assert "agree" not in str(report)
    assert "unpaired: layers.0.norm, layers.1.norm, layers.2.norm. " in report.notes[-1]
    for eps in (0.1, 1e-4, 1e-6):
        port.layers.stacked.norm.eps = eps
        report = compare(rename=None)
        assert report.first is not None
        assert "Pass the rename=" in report.notes[-1]


@pytest.mark.parametrize("rename", [None, {"body.h": "layers"}])
def test_without_rename_it_pairs_modules_by_their_values(transformers, port, rename):
    theirs = copy.deepcopy(transformers[1])
    for block in theirs.body.h:
        block.ln.weight.data.uniform_(0.9, 1.1)
    run = partial(nn.compare, *loaded(port, theirs, rename=RENAME), X, TORCH_X)
    report = run(rename=rename)
    assert report.notes == ["The models agree."]
    assert report.rows == run(rename=RENAME).rows
    port.layers.stacked.k.weight[1] = port.layers.stacked.k.weight[1][::-1]
    assert run(rename=rename).first == "layers.1.k"
    port.layers.stacked.norm.eps = 1e-6
    assert run(rename=rename).first == "layers.0.norm"


# Axis orders.


def test_a_transposed_table_is_not_taken_for_another_axis_order():
    table = nn.Embedding({"position": N}, EMBED, rngs=nnx.Rngs(0))
    ours, theirs = Ours(lambda m, i: m.a(i), a=table), Theirs(lambda m, i: m.a(i))
    theirs.a = torch.nn.Embedding(N, N)
    args = na.arange("time", N), torch.arange(N)
    assert nn.compare(*loaded(ours, theirs), *args).first is None
    assert nn.compare(*loaded(ours, theirs, transpose="a.weight"), *args).first == "a"


def test_a_square_image_that_is_turned_before_a_convolution():
    conv = nn.Conv({"c": N}, {"c": N}, {"y": 3, "x": 3}, rngs=nnx.Rngs(0))
    ours = nnx.Sequential(na.relu, conv)
    theirs = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Conv2d(N, N, 3))
    args = inputs("batch", "c", "y", "x")
    assert nn.compare(*loaded(ours, theirs), *args).first is None
    ours.layers[0] = lambda x: x.relu().rename({"y": "x", "x": "y"})
    assert nn.compare(ours, theirs, *args).first == ""


@pytest.mark.parametrize(
    ("rearrange", "shown"),
    [
        (lambda x: x.permute(2, 0, 1), "(embed, batch, time)"),
        (lambda x: x.transpose(0, 1).flatten(0, 1)[None], "(1, time*batch, embed)"),
        (lambda x: x.unflatten(2, (2, 2)).transpose(1, 2), "(batch, embed, time, embed)"),
        (lambda x: x.unflatten(2, (2, 2)).transpose(1, 2).flatten(0, 1), "(batch*embed, time, "),
    ],
)
def test_axes_may_be_moved_merged_and_split(rearrange, shown):
    report = nn.compare(Ours(lambda _, x: x), Theirs(lambda _, x: rearrange(x)), X, TORCH_X)
    assert report.first is None
    assert shown in str(report).splitlines()[1]
    assert ("agrees only if" in str(report)) == (shown == "(embed, batch, time)")


def test_a_reshape_is_not_taken_for_a_transposition():
    x = np.arange(8.0, dtype=np.float32).reshape(2, 4)
    theirs = Theirs(lambda _, x: x.T.reshape(2, 4))
    assert (
        nn.compare(Ours(lambda _, x: x), theirs, Tensor(x, ("a", "b")), torch.tensor(x)).first == ""
    )


def test_an_output_of_another_size_differs():
    report = nn.compare(Ours(lambda _, x: x.sum("time")), Theirs(lambda _, x: x), X, TORCH_X)
    assert report.first == ""
    assert "shape (4, 4), and in PyTorch (4, 4, 4)" in str(report)


# Kinds of calls and results.


def test_a_module_that_is_called_twice():
    theirs = Theirs(lambda m, x: m.a(m.a(x).tanh()), a=torch.nn.Linear(N, N))
    ours = Ours(lambda m, x: m.a(m.a(x).tanh()), a=linear())
    report = nn.compare(*loaded(ours, theirs), X, TORCH_X)
    assert (report.first, [row.path for row in report.rows]) == (None, ["a", "a", ""])
    ours.call = lambda m, x: m.a(m.a(x).sigmoid())
    report = nn.compare(ours, theirs, X, TORCH_X)
    assert (report.first, [row.differs for row in report.rows]) == ("", [False, True, True])


def test_a_module_that_is_held_twice():
    def model(kind, shared):
        return kind(lambda m, x: m.a(m.z(x)), z=shared, a=shared)

    ours, theirs = loaded(model(Ours, linear()), model(Theirs, torch.nn.Linear(N, N)))
    assert nn.compare(ours, theirs, X, TORCH_X).notes == ["The models agree."]
    ours.z.bias[0] += 1
    assert nn.compare(ours, theirs, X, TORCH_X).first == "a"


def test_a_rename_that_moves_weights_between_modules():
    """As in BERT: ``inner`` names a part of the port's module, and ``wrapper`` does more."""
    square = partial(torch.nn.Linear, N, N)
    theirs = Theirs(
        lambda m, x: m.wrapper(m.out(m.inner(x))),
        inner=Theirs(lambda m, x: m.a(x), a=square()),
        out=square(),
        wrapper=Theirs(lambda m, x: m.dense(x).relu(), dense=square()),
    )
    inner = Ours(lambda m, x: m.out(m.a(x)), a=linear(), out=linear())
    ours = Ours(lambda m, x: m.last(m.inner(x)).relu(), inner=inner, last=linear())
    rename = {"out": "inner.out", "wrapper.dense": "last"}
    report = nn.compare(*loaded(ours, theirs, rename=rename), X, TORCH_X, rename=rename)
    assert report.first is None
    assert [row.torch_path for row in report.rows] == ["inner.a", "out", "wrapper.dense", ""]


def test_a_wrong_second_argument_is_pinned_on_the_caller():
    def inner(self, x, memory):
        return self.a(x) + self.b(memory)

    def model(kind, make, gain):
        part = kind(inner, a=make(), b=make())
        return kind(lambda m, x: m.inner(x, memory=x * gain), inner=part)

    ours, theirs = model(Ours, linear, 3), model(Theirs, partial(torch.nn.Linear, N, N), 2)
    assert nn.compare(*loaded(ours, theirs), {"x": X}, {"x": TORCH_X}).first == ""


def test_in_place_ops_change_neither_a_record_nor_the_arguments():
    relu = partial(torch.nn.ReLU, inplace=True)
    theirs = torch.nn.Sequential(relu(), torch.nn.Linear(N, N), relu())
    ours = nnx.Sequential(na.relu, linear(), na.relu)
    x = TORCH_X.clone()
    assert nn.compare(*loaded(ours, theirs), X, x).first is None
    assert torch.equal(x, TORCH_X)


@pytest.mark.parametrize("pack", [lambda a, b: (a, b), lambda a, b: {"mean": a, "spread": b}])
def test_results_that_have_changed_places_differ(pack):
    theirs = Theirs(lambda _, x: pack(x, x * 2))
    assert nn.compare(Ours(lambda _, x: pack(x, x * 2)), theirs, X, TORCH_X).first is None
    assert nn.compare(Ours(lambda _, x: pack(x * 2, x)), theirs, X, TORCH_X).first == ""


def test_equal_fillings_of_a_mask_hide_nothing():
    for fill in (-np.inf, -1e9):
        theirs = Theirs(lambda _, x, fill=fill: torch.where(x > 0, x, fill))
        for gain, first in ((1, None), (1.01, "")):
            ours = Ours(lambda _, x, fill=fill, gain=gain: na.where(x > 0, x * gain, fill))
            assert nn.compare(ours, theirs, X, TORCH_X).first == first


@pytest.mark.parametrize("transform", [nnx.jit, nnx.remat])
def test_modules_inside_a_transform(transform):
    theirs = Theirs(lambda m, x: m.a(x), a=torch.nn.Linear(N, N))
    ours, theirs = loaded(Ours(transform(lambda m, x: m.a(x)), a=linear()), theirs)
    assert nn.compare(ours, theirs, X, TORCH_X).first is None
    ours.a.bias[0] += 1
    assert nn.compare(ours, theirs, X, TORCH_X).first == "a"


def test_stock_layers():
    theirs = torch.nn.TransformerEncoderLayer(N, 2, N)  # Time comes first.
    ours = nn.TransformerEncoderLayer(EMBED, 2, N, axis="time", rngs=nnx.Rngs(0))
    report = nn.compare(*loaded(ours, theirs), X, TORCH_X.transpose(0, 1))
    assert report.first is None
    assert "self_attn" in [row.path for row in report.rows]
    ours.activation = na.gelu
    assert nn.compare(ours, theirs, X, TORCH_X.transpose(0, 1)).first == ""


def test_bfloat16_gets_its_own_tolerance():
    ours = nn.Linear(EMBED, EMBED, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    models = loaded(ours, torch.nn.Linear(N, N).bfloat16())
    args = X.astype(jnp.bfloat16), TORCH_X.bfloat16()
    assert nn.compare(*models, *args).first is None
    ours.bias[0] += 1
    assert nn.compare(*models, *args).first == ""


# State.


@pytest.mark.parametrize("fails", [None, "ours", "theirs"])
def test_both_models_are_left_as_they_were(fails):
    def our_call(self, x, cache):
        cache.append(x, x)
        y = self.drop(self.norm(x))
        return y / (0 if fails == "ours" else 1) ** -1

    def their_call(self, x, cache):
        cache.append(x)
        self.seen.append(x)
        self.last = self.drop(self.norm(x.transpose(1, 2)))
        return self.last / (0 if fails == "theirs" else 1) ** -1

    ours = Ours(our_call, norm=nn.BatchNorm(EMBED), drop=nn.Dropout(0.5, rngs=nnx.Rngs(0)))
    parts = dict(norm=torch.nn.BatchNorm1d(N), drop=torch.nn.Dropout(), lock=threading.Lock())
    theirs = Theirs(their_call, seen=[], **parts)
    own_hook = theirs.norm.register_forward_hook(lambda *_: None)
    cache, torch_cache = nn.KeyValueCache(X.shape, "time"), []
    structure, before = nnx.split(nnx.clone((ours, cache)))
    torch_before, mean = copy.deepcopy(theirs.state_dict()), theirs.norm.running_mean

    run = partial(nn.compare, ours, theirs, (X, cache), (TORCH_X, torch_cache))
    if fails:
        with pytest.raises(ZeroDivisionError):
            run()
    else:
        report = run()
        assert report.first == "drop"
        assert [note.split(" model is in training")[0] for note in report.notes[:2]] == [
            "Our",
            "PyTorch's",
        ]

    assert nnx.graphdef((ours, cache)) == structure
    na.testing.assert_close(nnx.state((ours, cache)), before, rtol=0, atol=0)
    torch.testing.assert_close(theirs.state_dict(), torch_before, rtol=0, atol=0)
    assert theirs.norm.running_mean is mean
    assert theirs.seen == torch_cache == []
    assert not hasattr(theirs, "last")
    hooks = [[*each._forward_hooks, *each._forward_pre_hooks] for each in theirs.modules()]
    assert hooks == [[], [own_hook.id], []]


@pytest.mark.parametrize(
    ("args", "torch_args", "cause"),
    [
        ((TORCH_X,), (X,), "a torch.Tensor in args"),
        ({"x": TORCH_X}, {"x": TORCH_X}, "a torch.Tensor in args"),
        (X, X, "a named Tensor or a JAX array in torch_args"),
    ],
)
def test_arguments_for_the_other_model(transformers, args, torch_args, cause):
    with pytest.raises(TypeError, match=cause):
        nn.compare(*transformers, args, torch_args)


def test_a_checked_port_tells_pytorchs_tensor_from_ours():
    @na.checked
    def call(x: na.typing.Float[Tensor, "batch time embed"]):
        return x

    with pytest.raises(na.AxisError, match=r"is of type torch\.Tensor"):
        call(TORCH_X)


def test_bad_arguments(transformers, compare):
    ours, theirs = transformers
    with pytest.raises(TypeError, match=r"needs an nnx.Module that can be called, but got Theirs"):
        nn.compare(theirs, ours, TORCH_X, X)
    with pytest.raises(ValueError, match="needs rtol to be a finite number"):
        compare(rtol=np.nan)
    with pytest.raises(ValueError, match="found no values at bias"):
        nn.compare(nnx.eval_shape(linear), theirs, X, TORCH_X)
    with pytest.raises(ValueError, match="needs both models to return tensors"):
        nn.compare(Ours(lambda _, x: None), torch.nn.Identity(), X, TORCH_X)


def test_one_input_given_twice_is_the_fault_of_the_caller():
    def cross(self, x, memory):
        return x + self.k(memory)

    ours, theirs = loaded(
        Ours(lambda self, x, memory: self.cross(x, x), cross=Ours(cross, k=linear())),
        Theirs(
            lambda self, x, memory: self.cross(x, memory),
            cross=Theirs(cross, k=torch.nn.Linear(N, N)),
        ),
    )
    assert nn.compare(ours, theirs, (X, X.exp()), (TORCH_X, TORCH_X.exp())).first == ""


def test_a_fault_before_a_stack_names_its_first_layer():
    square = partial(torch.nn.Linear, N, N)
    stack = nn.Stack(lambda rngs: linear(), {"layer": 2}, rngs=nnx.Rngs(0))
    ours, theirs = loaded(
        Ours(lambda self, x: self.head(self.layers(x + 1)), layers=stack, head=linear()),
        Theirs(
            lambda self, x: self.head(self.layers[1](self.layers[0](x))),
            layers=torch.nn.ModuleList([square(), square()]),
            head=square(),
        ),
    )
    assert nn.compare(ours, theirs, X, TORCH_X).notes == [
        "The first difference arises in the model's own code, before it calls layers.0."
    ]


def test_a_swap_is_noted_in_a_model_that_adds_an_axis():
    table = nn.Embedding({"vocab": N * N}, EMBED, rngs=nnx.Rngs(0))
    swap = {"batch": "time", "time": "batch"}
    ours, theirs = loaded(
        Ours(lambda self, ids: self.table(ids).rename(swap), table=table),
        Theirs(lambda self, ids: self.table(ids), table=torch.nn.Embedding(N * N, N)),
    )
    ids = np.arange(N * N).reshape(N, N)
    report = nn.compare(ours, theirs, Tensor(ids, ("batch", "time")), torch.tensor(ids))
    assert "turns (batch, time) into (time, batch, embed)" in report.notes[0]
