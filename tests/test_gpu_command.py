"""``make gpu`` fails when it should, and only then."""

import jax
import pytest

import named_axis as na
from tests.gpu import attention, comparing, report
from tests.helpers import rand
from tests.named_axis import cudnn_stand_in


def test_each_case_that_needs_cudnn_is_lowered_to_it(monkeypatch):
    cudnn_stand_in.install(monkeypatch)
    for name, case in attention.cases(attention.LENGTH).items():
        with comparing.as_on_a_gpu():
            traced = jax.jit(case.call).trace(*(x.astype(case.dtype) for x in case.operands))
            text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "__cudnn$" in text or not case.needs_cudnn, name
    jax.clear_caches()  # What has been traced here found a GPU.


def test_attention_without_cudnn_fails_on_a_gpu_that_has_it(monkeypatch):
    monkeypatch.setattr(attention, "compute_capability", lambda: 9)
    with na.portable(), pytest.raises(AssertionError, match="cuDNN should have been used"):
        attention.check(attention.cases(8)["plain"])


def test_a_wrong_value_fails():
    factors = iter([1, 1.1])
    with pytest.raises(AssertionError, match="Not equal"):
        comparing.compare(lambda x: x * next(factors), [rand(i=4)], "bfloat16")


def test_each_result_is_printed_before_the_next_check_starts(capsys):
    def last():
        printed = capsys.readouterr().out
        assert "first: fine" in printed
        assert "ZeroDivisionError" in printed
        return "fine"

    assert report.run([("first", lambda: "fine"), ("second", lambda: 1 / 0), ("last", last)]) == 1
