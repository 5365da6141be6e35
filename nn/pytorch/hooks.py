"""Running a PyTorch module under its own hooks, without changing it or importing PyTorch."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ..inspection.watch import Arrays, Call, arrays_in


def torch_calls(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Call]:
    """Call the model, and list the calls of its modules in the order in which they start."""
    paths = defaultdict(list)
    for path, module in model.named_modules(remove_duplicate=False):
        paths[id(module)].append(path)
    calls: list[Call] = []
    running: dict[int, list[Call]] = defaultdict(list)

    def start(module: Any, args: Any, kwargs: Any) -> None:
        calls.append(Call(module, paths[id(module)], inputs=_read((args, kwargs))))
        running[id(module)].append(calls[-1])

    def finish(module: Any, args: Any, result: Any) -> None:
        running[id(module)].pop().outputs = _read(result)

    with _scratch_state(model) as memo, ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(start, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(finish))
        model(*_copied(args, memo), **_copied(kwargs, memo))
    return calls


def to_host(tensor: Any) -> NDArray[Any]:
    """A copy, since a later op may overwrite the tensor in place."""
    if not hasattr(tensor, "detach"):
        return np.array(tensor)
    tensor = tensor.detach().cpu()
    if tensor.is_nested:
        tensor = tensor.to_padded_tensor(0.0)
    tensor = tensor.to_dense()
    if str(tensor.dtype) == "torch.bfloat16":
        return np.array(tensor.float().numpy(), jnp.bfloat16)
    return np.array(tensor.numpy(force=True))


def _read(value: Any) -> Arrays:
    return {place: to_host(tensor) for place, tensor in arrays_in(value)}


@contextmanager
def _scratch_state(model: Any) -> Iterator[dict[int, Any]]:
    """Give the modules copies of their attributes and buffers, and then the originals back."""
    modules = list(model.modules())
    # Parameters are large, and a forward pass writes to them only in these two cases.
    writers = [each for each in modules if each.training or getattr(each, "max_norm", None)]
    written = {id(weight) for each in writers for weight in each.parameters(recurse=False)}
    shared = [*modules, *(each for each in model.parameters() if id(each) not in written)]
    memo = {id(each): each for each in shared}
    originals = [dict(vars(module)) for module in modules]
    try:
        for module, attributes in zip(modules, originals, strict=True):
            for name, value in attributes.items():
                is_hooks = name.endswith("_hooks")  # These still report to their owners.
                vars(module)[name] = copy.copy(value) if is_hooks else _copied(value, memo)
        yield memo
    finally:
        for module, attributes in zip(modules, originals, strict=True):
            vars(module).clear()
            vars(module).update(attributes)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, but for what cannot be copied, such as a lock or an open file."""
    if type(value) in (tuple, list):
        return type(value)(_copied(each, memo) for each in value)
    if type(value) is dict:
        return {key: _copied(each, memo) for key, each in value.items()}
    if getattr(value, "grad_fn", None) is not None:  # deepcopy refuses a result of autograd.
        return value.clone()
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError):
        memo[id(value)] = value
        return value
