import os

import jax
import pytest

# Nearly all of the time goes on compiling tiny programs. These flags halve it, and leave XLA's
# graph passes as they are. To test the machine code that users get, set XLA_FLAGS to nothing.
QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK)
jax.config.update("jax_numpy_rank_promotion", "raise")
if jax.default_backend() != "cpu":  # Or float32 products would be rounded to TF32 or bfloat16.
    jax.config.update("jax_default_matmul_precision", "highest")


def pytest_addoption(parser):
    parser.addoption("--without-torch", action="store_true", help="leave out the *_torch.py files")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--without-torch") and collection_path.name.endswith("_torch.py"):
        return True
    return None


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
