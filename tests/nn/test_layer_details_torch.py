"""What a table of layers cannot show: decoding, ties, PyTorch's other keys, and wide dtypes."""

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from flax import nnx
from torch import nn as tnn

import named_axis as na
from named_axis import AxisError, Tensor, nn
from named_axis.testing import assert_close
from tests.helpers import rand

C = {"c": 4}


def decoder_layer(rngs, **options):
    return nn.TransformerDecoderLayer(C, 2, 6, axis="t", **options, rngs=rngs)


def test_decoding_a_step_at_a_time_gives_pytorchs_whole_pass():
    torch.manual_seed(0)
    theirs = tnn.Transformer(4, 2, 1, 2, 6, batch_first=True).eval()
    depths = {"num_encoder_layers": 1, "num_decoder_layers": 2}
    ours = nn.Transformer(C, 2, 6, axis="t", **depths, rngs=nnx.Rngs(0))
    nn.load_torch_state_dict(ours, theirs.state_dict())
    ours.eval()
    source, target = rand(n=2, t=5, c=4), rand(1, n=2, t=3, c=4)

    @nnx.jit
    def decode(model):
        memory = model.decoder.project_memory(model.encoder(source))

        def step(cache, x):
            y = model.decoder(x.unsqueeze("t", 0), memory, causal=True, cache=cache)
            return cache, y.squeeze("t")

        return na.scan(step, "t")(model.decoder.init_cache({"n": 2, "t": 3}), target)[1]

    inputs = (torch.tensor(x.to_numpy()) for x in (source, target))
    expected = theirs(*inputs, tgt_mask=torch.ones(3, 3).triu(1).bool())
    np.testing.assert_allclose(decode(ours).to_numpy("n", "t", "c"), expected.detach(), atol=1e-5)


def test_copies_of_a_layer_start_alike_but_drop_other_values():
    layer = decoder_layer(nnx.Rngs(0))
    first, second = nn.TransformerDecoder(layer, 2).layers
    assert first.linear1.weight is not second.linear1.weight
    assert_close(first.linear1.weight.tensor, second.linear1.weight.tensor)
    ones = na.ones({"i": 200})
    assert first.dropout(ones).to_list() != second.dropout(ones).to_list()


def test_a_decoder_refuses_what_is_not_its_own_and_leaves_its_cache():
    decoder = nn.TransformerDecoder(decoder_layer(nnx.Rngs(0), dropout=0), 2)
    layer, x = decoder.layers[0], rand(t=1, c=4)
    cache = decoder.init_cache({"t": 3})
    with pytest.raises(TypeError, match="what its init_cache gives"):
        decoder(x, x, cache=cache[0])
    with pytest.raises(TypeError, match="a pair for each layer"):
        decoder(x, layer.project_memory(x))
    with pytest.raises(TypeError, match="needs a memory"):
        layer(x, None)
    with pytest.raises(AxisError, match="no axis 'c'"):
        decoder(x, x.rename("c", "d"), cache=cache)
    assert [each.length.tensor.item() for each in cache] == [0, 0]


@pytest.mark.parametrize("offsets", [None, [0, 2]])
def test_the_first_of_a_bags_ties_gets_the_gradient(offsets):
    table = torch.tensor([[1.0, 0.0, -np.inf], [1.0, 0.0, -np.inf], [1.0, 2.0, -np.inf]])
    theirs = tnn.EmbeddingBag.from_pretrained(table, freeze=False, mode="max")
    ours = nn.EmbeddingBag({"v": 3}, {"c": 3}, axis="t", mode="max", rngs=nnx.Rngs(0))
    nn.load_torch_state_dict(ours, theirs.state_dict())
    arrays = [[[1, 0], [0, 2]]] if offsets is None else [[1, 0, 0, 2], offsets]
    names = [("n", "t")] if offsets is None else ["t", "n"]

    def total(layer):
        y = layer(*map(Tensor, arrays, names))
        return y.sum().scalar(), y

    gradients, y = nnx.jit(nnx.grad(total, has_aux=True))(ours)
    (expected := theirs(*map(torch.tensor, arrays))).sum().backward()
    assert y.to_list() == expected.tolist()
    assert gradients["weight"].tensor.to_list() == theirs.weight.grad.tolist()


def test_bad_offsets_raise_or_under_jit_give_nan():
    layer = nn.EmbeddingBag({"v": 3}, C, axis="t", rngs=nnx.Rngs(0))
    indices = Tensor([0, 1, 2], "t")
    compiled = jax.jit(lambda offsets: layer(indices, offsets))
    for offsets in ([1, 2, 3], [0, 2, 1], [0, 1, 4]):
        with pytest.raises(ValueError, match="start at 0, never fall"):
            layer(indices, Tensor(offsets, "n"))
        assert np.isnan(compiled(Tensor(offsets, "n")).array).all()
    with pytest.raises(AxisError, match="offsets along one axis"):
        layer(indices, Tensor([0], "t"))
    with pytest.raises(ValueError, match="only with mode='sum'"):
        layer(indices, per_sample_weights=na.ones({"t": 3}))


def test_weight_norm_reads_and_writes_a_parametrized_layer(tmp_path):
    def make():
        return tnn.Sequential(tnn.utils.parametrizations.weight_norm(tnn.Linear(4, 6)))

    torch.manual_seed(0)
    theirs, restored = make(), make()
    theirs[0].parametrizations.weight.original0.data *= torch.arange(6.0)[:, None]
    layer = nn.WeightNorm(nn.Linear(C, {"h": 2, "d": 3}, rngs=nnx.Rngs(0)))
    x = rand(n=2, c=4)
    assert_close(layer(x), layer.layer(x))

    nn.load_torch_state_dict(nnx.Sequential(layer), theirs.state_dict())
    expected = theirs(torch.tensor(x.to_numpy())).detach().reshape(2, 2, 3)
    for each in (layer, layer.merged()):
        np.testing.assert_allclose(each(x).array, expected, atol=1e-6)
    nn.save_torch_state_dict(tmp_path / "w.safetensors", nnx.Sequential(layer))
    restored.load_state_dict(safetensors.torch.load_file(tmp_path / "w.safetensors"))
    torch.testing.assert_close(restored.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_weight_norm_keeps_the_state_that_its_layer_updates():
    layer = nn.WeightNorm(nn.BatchNorm(C))
    nnx.jit(lambda layer: layer(rand(n=2, c=4)))(layer)
    assert nn.torch_state_dict(layer)["num_batches_tracked"] == 1


def test_weight_norm_goes_inside_a_stack_and_not_around_it():
    def make(rngs):
        return nn.WeightNorm(nn.Linear(C, C, bias=False, rngs=rngs))

    stack = nn.Stack(make, {"layer": 2}, rngs=nnx.Rngs(0))
    shapes = {key: value.shape for key, value in nn.torch_state_dict(stack).items()}
    assert shapes == {f"{i}.weight_{k}": (4, n) for i in range(2) for k, n in (("g", 1), ("v", 4))}
    x = rand(c=4)
    assert_close(stack(x), stack[1].layer(stack[0].layer(x)))
    with pytest.raises(AxisError, match="a stack of layers"):
        nn.WeightNorm(stack.stacked.layer)
    with pytest.raises(ValueError, match=r"which are \['weight'\]"):
        nn.WeightNorm(stack[0].layer, name="kernel")


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("complex64", 1e-5), ("complex128", 1e-12), ("float64", 1e-12)]
)
def test_linear_in_a_wide_dtype(dtype, tolerance):
    torch.manual_seed(0)
    theirs = tnn.Linear(100, 30, dtype=getattr(torch, dtype))
    x = torch.randn(2, 100, dtype=theirs.weight.dtype)
    (expected := theirs(x)).abs().square().sum().backward()

    def total(layer):
        y = layer(Tensor(x.numpy(), ("n", "c")))
        return y.abs().square().sum().scalar(), y

    with jax.enable_x64(dtype != "complex64"):
        ours = nn.Linear({"c": 100}, {"c": 30}, param_dtype=dtype, rngs=nnx.Rngs(0))
        drawn, wanted = nn.torch_state_dict(ours)["weight"], theirs.weight.detach().numpy()
        assert drawn.dtype == dtype
        for part in (np.real, np.imag):
            assert part(drawn).std() == pytest.approx(part(wanted).std(), rel=0.05)
        nn.load_torch_state_dict(ours, theirs.state_dict())
        gradients, y = nnx.jit(nnx.grad(total, has_aux=True))(ours)
        np.testing.assert_allclose(y.array, expected.detach(), atol=tolerance, rtol=0)
        for name, parameter in theirs.named_parameters():
            gradient = np.conj(gradients[name][...])
            np.testing.assert_allclose(gradient, parameter.grad, atol=tolerance, rtol=0)


def test_options_that_cannot_hold_are_refused():
    rngs = nnx.Rngs(0)
    with pytest.raises(TypeError, match="imaginary parts"):
        nn.Linear(C, C, dtype="float32", param_dtype="complex64", rngs=rngs)
    with pytest.raises(TypeError, match="a float type"):
        nn.LayerNorm(C, param_dtype="complex64")
    with pytest.raises(AxisError, match="with a proj_size, to have one axis"):
        nn.LSTM(C, {"a": 2, "b": 3}, axis="t", proj_size=2, rngs=rngs)
    with pytest.raises(TypeError, match="a pair of Tensors"):
        nn.LSTMCell(C, C, rngs=rngs)(rand(c=4), rand(c=4))
    with pytest.raises(AxisError, match="a state"):
        nn.GRUCell(C, C, rngs=rngs)(rand(n=2, c=4), rand(m=2, c=4))
