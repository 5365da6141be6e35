"""Layers declare their fields, and a traced call runs in a scope named after the layer."""

import inspect
import re

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import rand

EMBED = {"embed": 4}


def scopes(f, *args):
    """The scopes in the lowered program, each as the path of the layers that it is in."""
    text = jax.jit(f).lower(*args).as_text(debug_info=True)
    paths = (name.split("/") for name in re.findall(r'loc\("([^"]*/[^"]*)"\(', text))
    return {"/".join(step for step in path if step[:1].isupper()) for path in paths} - {""}


def scopes_of(layer, x):
    return scopes(lambda layer, x: layer(x), layer, x)


def test_the_lowered_program_has_a_scope_for_each_layer():
    layer = nn.TransformerEncoderLayer(EMBED, 2, 8, axis="time", rngs=nnx.Rngs(0))
    inner = ("MultiheadAttention", "Linear", "LayerNorm", "Dropout")
    expected = {f"TransformerEncoderLayer/{name}" for name in inner}
    assert expected <= scopes_of(layer, rand(time=3, embed=4))


def test_a_scope_needs_no_traced_input():
    x = rand(embed=4)
    assert scopes(lambda layer: layer(x), nn.PReLU()) == {"PReLU"}


class Doubled(nn.PReLU):
    def __call__(self, x, *, factor=2):
        """Scale the result."""
        return super().__call__(x) * factor


class Inherited(nn.PReLU):
    pass


class Negating:
    def __call__(self, x):
        return -super().__call__(x)


class Mixed(Negating, nn.PReLU):
    pass


@pytest.mark.parametrize("cls", [Doubled, Inherited, Mixed])
def test_a_subclass_has_one_scope_under_its_own_name(cls):
    assert scopes_of(cls(), rand(embed=4)) == {cls.__name__}


def test_a_subclass_keeps_the_signature_and_the_help_of_its_call():
    assert str(inspect.signature(Doubled())) == "(x, *, factor=2)"
    assert Doubled.__call__.__doc__ == "Scale the result."
    assert Doubled()(na.Tensor([-4.0, 1.0], "i"), factor=3).to_list() == [-3.0, 3.0]


def test_an_eager_call_opens_no_scope(monkeypatch):
    monkeypatch.setattr(jax, "named_scope", None)
    assert nn.PReLU()(na.Tensor([-4.0], "i")).to_list() == [-1.0]


def test_layers_declare_their_fields():
    depths = dict(num_encoder_layers=1, num_decoder_layers=1)

    def make():
        rngs = nnx.Rngs(0)
        return nnx.List(
            [
                nn.Transformer(EMBED, 2, 8, axis="time", **depths, rngs=rngs),
                nn.MultiheadAttention(EMBED, 2, axis="time", kv_heads=1, rngs=rngs),
                nn.LoRA(nn.Linear(EMBED, EMBED, rngs=rngs), 2, rngs=rngs),
                nn.Bilinear(EMBED, EMBED, EMBED, rngs=rngs),
                nn.EmbeddingBag({"vocab": 4}, EMBED, axis="time", rngs=rngs),
                nn.Conv(EMBED, EMBED, {"time": 2}, rngs=rngs),
                nn.ConvTranspose(EMBED, EMBED, {"time": 2}, rngs=rngs),
                nn.RNNCell(EMBED, EMBED, rngs=rngs),
                nn.RNN(EMBED, EMBED, axis="time", rngs=rngs),
                nn.BatchNorm(EMBED),
                nn.GroupNorm(EMBED, 2, over=()),
            ]
        )

    for _, module in nnx.iter_modules(nnx.eval_shape(make)):
        if isinstance(module, nn.Layer):
            declared = {
                name for cls in type(module).__mro__ for name in inspect.get_annotations(cls)
            }
            undeclared = vars(module).keys() - declared
            assert not {name for name in undeclared if not re.search(r"^_pytree|_l\d$", name)}
