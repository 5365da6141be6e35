"""Running the code of the last release's manual on today's library."""

import doctest
import re
from pathlib import Path

import jax

import named_axis as na
from tests.release.breaks import BREAKS

FOLDER = Path(__file__).parent / "a2ff0a1" / "manual"
PAGES = sorted(path.name for path in FOLDER.glob("*.md"))

# The last flag compares an exception by the name of its class, and not by its module or message.
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.IGNORE_EXCEPTION_DETAIL


def frozen(name):
    return (FOLDER / name).read_text(encoding="utf-8")


def upgraded(name):
    """A frozen file, with each deliberate break applied."""
    text = frozen(name)
    for each in BREAKS:
        if each.file == name:
            text = text.replace(each.old, each.new)
    return text


def needs_torch(name):
    return bool(re.search(r"^(>>> )?import .*\btorch", frozen(name), re.M))


def failures(name, text):
    """Run a page's blocks in order. Returns a report of each example that prints something else."""
    names = {"__name__": "page", "Axis": na.Axis}  # Its docstring's example does not import it.
    reports = []
    with jax.numpy_rank_promotion("allow"):
        for language, code in re.findall(r"```(python|pycon)\n(.*?)```", text, re.S):
            if language == "python":
                exec(compile(code, name, "exec"), names)
            else:
                test = doctest.DocTestParser().get_doctest(code, names, name, name, 0)
                runner = doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
                runner.run(test, out=reports.append, clear_globs=False)
                names = test.globs
    return "".join(reports)
