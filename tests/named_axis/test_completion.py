"""Tab completion, in a real IPython."""

import json

import pytest

from tests.helpers import python

SESSION = """
import json, sys
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_cell('''
import types, named_axis as na
x = na.zeros({"batch": 1, "beam": 1, "key-time": 1})
box = types.SimpleNamespace(x=x)
class Lazy:
    x = property(lambda self: box.x)
lazy, table = Lazy(), {"bat": 1}
''').raise_error()

def completed(line):
    with provisionalcompleter():
        found = list(shell.Completer.completions(line, len(line)))
    return sorted(line[: each.start] + each.text for each in found if each.type == "axis")

print(json.dumps({line: completed(line) for line in sys.argv[1:]}))
"""
# What is typed, and what Tab may add.
ENDINGS = {
    "x[{": ["'batch'", "'beam'", "'key-time'"],
    'x[{"b': ["atch", "eam"],
    "y = 2 * abs(x.at[{'ba": ["tch"],
    'box.x[{"key-t': ["ime"],
    'x[{"batch": slice(0, 1), "b': ["eam"],
    'x[{"batch": ': [],
    'x[{"batch": na.Tensor([0], "b': [],
    'x[{"batch": 0}]["b': [],
    'lazy.x[{"b': [],
    'table[{"b': [],
    'unknown.x[{"b': [],
}


@pytest.mark.slow
def test_ipython_completes_axis_names_in_an_index(tmp_path):
    found = json.loads(python("-c", SESSION, *ENDINGS, IPYTHONDIR=str(tmp_path)).stdout)
    assert found == {line: [line + end for end in ends] for line, ends in ENDINGS.items()}
