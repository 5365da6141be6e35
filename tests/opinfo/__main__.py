"""Compare every OpInfo sample of the given entries, or of all, on all cores."""

import sys

from tests.opinfo.command import main
from tests.opinfo.jobs import Suite
from tests.opinfo.registry import TRANSLATORS
from tests.opinfo.samples import compare, samples_of

if __name__ == "__main__":
    suite = Suite(samples_of, compare)
    sys.exit(main("tests.opinfo", __doc__, "sum or F.conv2d", TRANSLATORS, suite))
