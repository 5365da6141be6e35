"""The recipe in docs/serving.md does what the page says."""

import re

import numpy as np

import named_axis as na
from tests.helpers import ROOT, close, python

PAGE = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
(SERVER,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def test_after_the_warm_up_nothing_compiles_and_padding_changes_nothing(compilations):
    server = {"__name__": "server"}
    exec(SERVER, server)
    samples = np.sin(np.arange(523, dtype=np.float32))
    compilations.clear()
    answer = server["answer"](samples)
    assert not compilations
    model, clip = server["model"], na.Tensor(samples[:, None], ("time", "wave"))
    close(model.norm(model.conv(clip)).gelu().mean("time"), answer, atol=1e-5)
    x, mask = na.pad_sequence([clip], "time", "batch", multiple=400, value=np.nan)
    close(server["encode"](model, x, mask), answer[None])


def test_another_process_finds_every_program_in_the_cache(tmp_path):
    variables = dict(re.findall(r"(JAX_\w+)=(\S+)", PAGE))

    def cached_after_a_start(seed):
        python("-c", SERVER, cwd=tmp_path, PYTHONHASHSEED=seed, **variables)
        return sorted(path.name for path in (tmp_path / "cache").iterdir())

    first = cached_after_a_start("1")
    assert sum("lambda" in name for name in first) >= 2
    assert cached_after_a_start("2") == first
