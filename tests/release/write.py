"""Writes a release's files. ``freeze`` runs it in a process that imports the release's code."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from flax import nnx

import named_axis as na
from tests.release import signatures
from tests.release.stored import arrays, script, weights


def write_signatures(folder):
    described = signatures.describe_all()
    lines = [f"{json.dumps(path)}: {json.dumps(entry)}" for path, entry in described.items()]
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    start = signatures.roots()
    public = {path: signatures.lookup(path, start) for path in signatures.public_paths()}
    references = {path: value for path, value in public.items() if callable(value)}
    (folder / "references.pickle").write_bytes(pickle.dumps(references))


def write_model(folder):
    source = script(folder, "model")
    model, optimizer = source.build(seed=0)
    results = arrays("initial", weights(model))
    source.outputs(model, training=True)  # Moves the statistics, the random streams and the cache.
    source.step(model, optimizer)
    na.save(folder / "checkpoint.safetensors", {"model": model, "optimizer": optimizer})
    (folder / "model.pickle").write_bytes(pickle.dumps(model))
    results |= arrays("saved", weights(model))
    for training in (False, True):
        copy = nnx.clone(model)
        results |= arrays(f"outputs, {training=}", source.outputs(copy, training))
        results |= arrays(f"weights, {training=}", weights(copy))
    source.step(model, optimizer)
    results |= arrays("resumed", weights(model))
    np.savez_compressed(folder / "results.npz", **results)
    source.network().save(folder / "network.safetensors", platforms=("cpu", "cuda", "tpu"))
    (folder / "values.pickle").write_bytes(pickle.dumps(source.values()))


def require_only(code):
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "named_axis" and code not in Path(module.__file__).parents:
            raise ImportError(f"{name} came from {module.__file__}, and not from the release.")


if __name__ == "__main__":
    code, folder = map(Path, sys.argv[1:])
    for program in script(folder, "programs").PROGRAMS:
        program()
    write_signatures(folder)
    write_model(folder)
    require_only(code)
