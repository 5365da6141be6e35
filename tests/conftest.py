import difflib
import gc
import os
from contextlib import nullcontext

import jax
import pytest

import named_axis as na
from tests import selection

# Nearly all of the time goes on compiling tiny programs. These flags halve it, and leave XLA's
# graph passes as they are. To test the machine code that users get, set XLA_FLAGS to nothing.
UNOPTIMISED = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    UNOPTIMISED += " --xla_cpu_use_fusion_emitters=false"


def pytest_addoption(parser):
    parser.addoption("--without-torch", action="store_true", help="leave out the *_torch.py files")
    parser.addoption(
        "--optimised",
        action="store_true",
        help="run the tests marked `optimised`, and only those, on the machine code that users get",
    )
    parser.addoption(
        "--four-devices",
        action="store_true",
        help="run the tests in tests/meshes, marked `four_devices`, on four simulated devices",
    )
    parser.addoption("--portable", action="store_true", help="run the tests within na.portable()")
    parser.addoption(
        "--quick", metavar="FAMILY", help="run one family's tests, or with `all` a sample"
    )
    parser.addoption(
        "--part", choices=("main", "rest"), help="run the tests of `make test`, or the others"
    )
    parser.addoption(
        "--share",
        type=lambda text: range(*map(int, text.split("-"))),
        default="0-100",
        metavar="FROM-TO",
        help="of the tests that need neither PyTorch nor a row, run these fixed percentiles",
    )
    parser.addoption(
        "--rows-one-in",
        type=int,
        default=1,
        metavar="N",
        help="of the tests that are made for every op, run a fixed share of one in N",
    )


def pytest_configure(config):
    gc.set_threshold(100_000)  # Tracing makes so many objects that the default costs a tenth.
    if config.getoption("--optimised"):  # Naming a level gives it to small eager ops too.
        os.environ["XLA_FLAGS"] = (
            os.environ.get("XLA_FLAGS") or "--xla_backend_optimization_level=3"
        )
    else:
        os.environ.setdefault("XLA_FLAGS", UNOPTIMISED)
    if config.getoption("--four-devices"):
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    if jax.default_backend() != "cpu":  # Or float32 products would be rounded to TF32 or bfloat16.
        jax.config.update("jax_default_matmul_precision", "highest")
    family = config.getoption("--quick")
    if family and family != "all" and family not in (known := selection.families()):
        near = "".join(f" Did you mean {n!r}?" for n in difflib.get_close_matches(family, known, 1))
        raise pytest.UsageError(
            f"There is no family {family!r}.{near} Give the name of a file of ops or losses, or a "
            "word in the path of a test file."
        )


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--without-torch") and collection_path.name.endswith("_torch.py"):
        return True
    # Importing the files of the other run would take long, for nothing.
    on_meshes = collection_path.parent.name == "meshes"
    if collection_path.match("test_*.py") and on_meshes != config.getoption("--four-devices"):
        return True
    family = config.getoption("--quick")
    if family and collection_path.match("test_*.py"):
        return not selection.may_hold(collection_path, family) or None
    return None


def pytest_collection_modifyitems(config, items):
    optimised, family = config.getoption("--optimised"), config.getoption("--quick")
    chosen = [item for item in items if bool(item.get_closest_marker("optimised")) == optimised]
    if not config.getoption("--four-devices"):
        chosen = [item for item in chosen if not item.get_closest_marker("four_devices")]
    if family:
        chosen = selection.quick(chosen, family)
    if part := config.getoption("--part"):
        chosen = [item for item in chosen if selection.is_main(item) == (part == "main")]
    chosen = selection.share(chosen, config.getoption("--share"), config.getoption("--rows-one-in"))
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen


def pytest_collection_finish():
    gc.freeze()  # The modules and the tables of cases live to the end, so need no more visits.


@pytest.fixture(autouse=True)
def _portable(request):
    with na.portable() if request.config.getoption("--portable") else nullcontext():
        yield


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function as it is, or under jit."""
    return lambda f, *args: (jax.jit(f) if request.param == "jit" else f)(*args)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles something."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Each program maps some memory, and a process may only have so many mappings."""
    yield
    jax.clear_caches()
