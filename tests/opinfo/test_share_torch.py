"""One seeded sample of each OpInfo entry. ``make parity`` runs them all."""

import random

import pytest

from tests.opinfo.registry import TRANSLATORS
from tests.opinfo.samples import Outcome, compare, samples_of

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("entry", list(TRANSLATORS))
def test_a_sample_matches(entry):
    indices = list(range(len(samples_of(entry))))
    random.Random(entry).shuffle(indices)
    outcomes = (compare(entry, index)[0] for index in indices)
    assert Outcome.MATCHED in outcomes, "the translator expresses none of the samples"
