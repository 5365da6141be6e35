"""Compare the ``generate`` of an example with that of transformers."""

import contextlib
import io
from unittest import mock

import numpy as np
import torch

import named_axis as na


def printed_by(example, model, *arguments):
    """What an example's command prints, with a model that is loaded already."""
    with (
        mock.patch("sys.argv", ["example", *map(str, arguments)]),
        mock.patch.object(example, "pretrained", return_value=model),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        example.main()
    return output.getvalue()


def assert_same_tokens(example, ours, theirs, prompts, mask, steps, *, end, pad, **options):
    """Both continue the rows of an array alike, with nn.generate's options. Returns the lengths."""
    prompts, mask = np.asarray(prompts), np.asarray(mask, bool)
    beams = options.get("beams", 1)
    text = theirs.generate(
        torch.tensor(prompts),
        attention_mask=torch.tensor(mask).long(),
        max_new_tokens=steps,
        do_sample=False,
        eos_token_id=end and list(end),
        pad_token_id=pad,
        num_beams=beams,
        repetition_penalty=options.get("repetition_penalty", 1.0),
        length_penalty=options.get("length_penalty", 1.0) if beams > 1 else 1.0,
    )
    rows = text[:, 1 if theirs.config.is_encoder_decoder else prompts.shape[1] :].tolist()
    counts = [next((i + 1 for i, t in enumerate(row) if t in (end or ())), steps) for row in rows]
    expected = [row[:n] + [pad] * (steps - n) for row, n in zip(rows, counts, strict=True)]

    inputs = [na.Tensor(each, ("batch", "time")) for each in (prompts, mask)]
    tokens, lengths = example.generate(ours, *inputs, steps, end=end, pad=pad, **options)
    np.testing.assert_array_equal(tokens.to_numpy("batch", "time"), expected, str(options))
    np.testing.assert_array_equal(lengths.to_list(), counts)
    return counts
