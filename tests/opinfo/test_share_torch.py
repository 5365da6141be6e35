"""A seeded share of PyTorch's OpInfo samples. ``make parity`` runs them all."""

import random
from itertools import islice

import pytest

from tests.opinfo.registry import TRANSLATORS
from tests.opinfo.samples import Outcome, compare, samples_of

SHARE = 2

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("entry", TRANSLATORS)
def test_samples_match(entry):
    indices = list(range(len(samples_of(entry))))
    random.Random(entry).shuffle(indices)
    matching = (index for index in indices if compare(entry, index)[0] is Outcome.MATCHED)
    assert list(islice(matching, SHARE)), "the translator expresses none of the samples"
