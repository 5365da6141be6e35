"""Drawing a module's samples, and comparing one: a step of training, and then one in eval mode."""

import warnings
from functools import lru_cache

import jax
import numpy as np
import torch
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.calls import floats, tensors_in
from tests.moduleinfo.translators import TRANSLATORS
from tests.opinfo.database import MODULES
from tests.opinfo.positional import axes_of, names_for
from tests.opinfo.samples import Outcome
from tests.parity import _compare as assert_matches

MODES = ("train", "eval")


@lru_cache(1)
def samples_of(entry):
    """The same samples on every call. Those for training include all of those for eval mode."""
    info, dtype = MODULES[entry], getattr(torch, TRANSLATORS[entry].dtype)
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=True)


def _their_module(entry, sample):
    """With its parameters moved, because a scale of 1 or a bias of 0 would hide a mistake."""
    torch.manual_seed(0)
    given = sample.constructor_input
    module = MODULES[entry].module_cls(*given.args, **given.kwargs)
    if entry.startswith("Lazy"):
        module(*sample.forward_input.args)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return module.to(getattr(torch, TRANSLATORS[entry].dtype))


def _cotangent(shape, dtype):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(dtype)


def _their_step(module, inputs, dtype):
    """The results, the gradients of the inputs and the parameters, and the state afterwards."""
    inputs = jax.tree.map(lambda x: x.detach().requires_grad_(x.is_floating_point()), inputs)
    args, kwargs = inputs
    module.zero_grad()
    results = jax.tree.leaves(module(*args, **kwargs))
    sum((y * torch.tensor(_cotangent(y.shape, dtype))).sum() for y in results).backward()
    return {
        "result": dict(enumerate(results)),
        "gradient of input": dict(
            enumerate(x.grad for x in jax.tree.leaves(inputs) if x.requires_grad)
        ),
        "gradient of": {key: parameter.grad for key, parameter in module.named_parameters()},
        "state": module.state_dict(),
    }


def _as_tensor(x):
    """Stored backward, so that only its names tell PyTorch's order."""
    return na.Tensor(x.detach().numpy().T, names_for(x.ndim)[::-1])


def _arrays(tensors):
    return [x.to_array(axes_of(x)) for x in tensors]


def _our_steps(forward, layer, inputs):
    """What ``_their_step`` gives, in each mode. Copies of the layer hold the last two."""

    def total(layer, varied):
        replacements = iter(varied)
        args, kwargs = jax.tree.map(
            lambda x: next(replacements) if floats(x) else x,
            inputs,
            is_leaf=lambda x: isinstance(x, na.Tensor),
        )
        results = _arrays(tensors_in(forward(layer, *args, **kwargs)))
        return sum((y * _cotangent(y.shape, y.dtype)).sum() for y in results), results

    steps = []
    for mode in MODES:
        getattr(layer, mode)()
        gradients, results = nnx.grad(total, argnums=(0, 1), has_aux=True)(layer, floats(inputs))
        holder = nnx.clone(layer)
        nnx.update(holder, gradients[0])
        steps.append((results, _arrays(gradients[1]), holder, nnx.clone(layer)))
    return steps


_compiled_steps = jax.jit(_our_steps, static_argnums=0)


def _assert_same(mode, ours, theirs, dtype):
    results, input_gradients, holder, layer = ours
    gradients = nn.torch_state_dict(holder)
    found = {
        "result": dict(enumerate(results)),
        "gradient of input": dict(enumerate(input_gradients)),
        "gradient of": {key: gradients[key] for key in theirs["gradient of"]},
        "state": nn.torch_state_dict(layer),
    }
    for kind, expected in theirs.items():
        assert set(found[kind]) == set(expected), f"{mode}, {kind}: {list(found[kind])}"
        for key, value in expected.items():
            assert_matches(f"{mode}, {kind} {key}", np.asarray(found[kind][key]), value, dtype)


def compare(entry, index, always_jit=False):
    """The outcome of one sample, and the reason for it. Raises if it differs."""
    translator, sample = TRANSLATORS[entry], samples_of(entry)[index]
    inputs = sample.forward_input.args, sample.forward_input.kwargs
    with warnings.catch_warnings(action="ignore"):
        module = _their_module(entry, sample)

    with jax.enable_x64(translator.dtype == "float64"):
        axes = names_for(jax.tree.leaves(inputs)[0].ndim)
        shared = {"param_dtype": translator.dtype}
        # Abstract, since every weight is loaded, and drawing them would compile more programs.
        layer = nnx.eval_shape(lambda: translator.make(module, axes, **shared, rngs=nnx.Rngs(0)))
        nn.load_torch_state_dict(layer, module.state_dict())
        run = _our_steps if translator.eager and not always_jit else _compiled_steps
        steps = run(translator.forward, layer, jax.tree.map(_as_tensor, inputs))
        for mode, ours in zip(MODES, steps, strict=True):
            with warnings.catch_warnings(action="ignore"):
                theirs = _their_step(getattr(module, mode)(), inputs, translator.dtype)
            _assert_same(mode, ours, theirs, translator.dtype)
    return Outcome.MATCHED, ""
