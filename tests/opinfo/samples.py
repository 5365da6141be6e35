"""Drawing an entry's samples, and comparing one."""

import random
import warnings
from enum import StrEnum
from functools import lru_cache

import jax
import numpy as np
import torch
from torch.utils._pytree import tree_flatten_with_path, tree_unflatten

from tests.opinfo.database import OPS
from tests.opinfo.positional import as_sequence, names_for, renamed
from tests.opinfo.registry import TRANSLATORS, Departure, NotExpressible
from tests.parity import Case, Input, check

TORCH_SEED = 1234
"""PyTorch's own tests set this before they draw each sample."""


class Outcome(StrEnum):
    MATCHED = "matched"
    DEPARTURE = "departure"
    NOT_EXPRESSIBLE = "not expressible"
    DIFFERS = "differ"


def _sample_dtype(entry):
    if entry in TRANSLATORS and TRANSLATORS[entry].in_complex:
        return torch.complex64
    return torch.float32 if torch.float32 in OPS[entry].supported_dtypes("cpu") else torch.int64


def _reseed(seed):
    """On the CPU alone: ``torch.manual_seed`` formats the call stack for each absent device."""
    for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        set_seed(seed)


@lru_cache(1)
def samples_of(entry):
    """The same samples on every call: float32, complex64 on request, or else int64."""
    samples = []
    with warnings.catch_warnings(action="ignore"):
        _reseed(0)
        drawn = OPS[entry].sample_inputs("cpu", _sample_dtype(entry), set_seed=False)
        _reseed(TORCH_SEED)
        for sample in drawn:
            samples.append(sample)
            _reseed(TORCH_SEED)
    return samples


def as_case(entry, index):
    op, translator, sample = OPS[entry], TRANSLATORS[entry], samples_of(entry)[index]
    call = (sample.input, *sample.args), sample.kwargs
    leaves, structure = tree_flatten_with_path(call, lambda x: isinstance(x, torch.Size))
    inputs, on_host = {}, {}
    for place, ((_, key, *_), leaf) in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            argument, values = key.idx if hasattr(key, "idx") else key.key, leaf.numpy(force=True)
            if argument in translator.on_host:
                on_host[place] = values
            else:
                inputs[place] = Input(names_for(leaf.ndim), values, argument in translator.constant)

    def called(f, replacements):
        filled = [replacements.get(place, leaf) for place, (_, leaf) in enumerate(leaves)]
        args, kwargs = tree_unflatten(filled, structure)
        return as_sequence(f(*args, **kwargs))

    def ours(*tensors):
        results = called(translator.port, dict(zip(inputs, tensors, strict=True)) | on_host)
        return [renamed(y, names_for(y.ndim)) for y in results]

    def reference(x, *args, **kwargs):
        return translator.after(op(translator.before(x), *args, **kwargs))

    def theirs(*tensors):
        with warnings.catch_warnings(action="ignore"):
            return called(reference, dict(zip(inputs, tensors, strict=True)))

    expected = theirs(*(torch.tensor(x.values) for x in inputs.values()))
    # JAX's int64 comes with its float64.
    wide = translator.in_float64 or _sample_dtype(entry) == torch.int64
    return Case(
        f"{entry} {index}",
        ours,
        theirs,
        list(inputs.values()),
        "|".join(" ".join(names_for(y.ndim)) for y in expected),
        dtype="float64" if wide else "float32",
        gradient=op.supports_autograd and translator.has_gradient(*call[0], **call[1]),
    )


def compare(entry, index):
    """The outcome of one sample under jit, and the reason for it. Raises if it differs."""
    try:
        check(as_case(entry, index), jax.jit)
    except Departure as reason:
        return Outcome.DEPARTURE, str(reason)
    except NotExpressible as reason:
        return Outcome.NOT_EXPRESSIBLE, str(reason)
    return Outcome.MATCHED, ""
