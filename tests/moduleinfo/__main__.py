"""Compare every ModuleInfo sample of the given classes of torch.nn, or of all, on all cores."""

import sys

from tests.moduleinfo.samples import compare, samples_of
from tests.moduleinfo.translators import TRANSLATORS
from tests.opinfo.command import main
from tests.opinfo.jobs import Suite

if __name__ == "__main__":
    suite = Suite(samples_of, compare)
    sys.exit(main("tests.moduleinfo", __doc__, "Linear or Conv2d", TRANSLATORS, suite))
