import re

import pytest

from examples import ppo, train_transformer, vae
from tests.helpers import ROOT, python

TRAIN = ROOT / "examples" / "train_transformer.py"


@pytest.mark.slow
def test_the_transformer_learns(tmp_path):
    text = tmp_path / "text"
    text.write_bytes("the quick brown fox jumps över the lazy dog\r\n".encode() * 200)
    report = python(TRAIN, text, "--steps", 60).stdout
    ours, baseline = map(float, re.search(r"loss ([\d.]+).*baseline ([\d.]+)", report).groups())
    assert ours < baseline / 2


@pytest.mark.slow
def test_ppo_learns_to_balance():
    before, after = ppo.main()
    assert before < 50
    assert after > 475  # Of 500: the usual mark for solving CartPole.


@pytest.mark.slow
def test_the_autoencoder_learns_where_the_disc_is():
    report = vae.main()
    assert report["independent pixels"] < -50
    assert -15 < report["ELBO"] < report["importance sampling"] < 0
    assert report["pixels rebuilt"] > 0.98  # A blank picture gets 0.81.


def test_the_default_text_is_prose():
    text = train_transformer.read(None).tobytes().decode()
    assert len(text) > 100_000
    assert not re.search(r"\||>>>|[-=]{4}|  ", text)
    assert len(re.findall("[A-Za-z ,.]", text)) > 0.95 * len(text)


def test_a_file_is_read_as_it_is(tmp_path):
    table = b'+-----+\r\n| "a" |  *\n\n' * 50
    (tmp_path / "table").write_bytes(table)
    assert train_transformer.read(tmp_path / "table").tobytes() == table


@pytest.mark.parametrize(("name", "cause"), [("missing", "No such file"), ("short", "too short")])
def test_a_bad_file_gets_one_line(tmp_path, name, cause):
    (tmp_path / "short").write_text("hello")
    result = python(TRAIN, tmp_path / name, check=False)
    assert result.returncode == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
