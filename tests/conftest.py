import gc
import os
import random

import jax
import pytest
from hypothesis import HealthCheck, settings

from autodiff.runtime.executable import Executable

jax.config.update("jax_enable_x64", True)
# Programs are many small objects; frequent collections would take a tenth of the time.
gc.set_threshold(50_000, 20, 100)

settings.register_profile(
    "quick", max_examples=8, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", parent=settings.get_profile("quick"), max_examples=200, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption("--quick-xla", action="store_true", help="compile with little effort, and leave out `full_xla`")


def pytest_configure(config):
    """Most of a small program's time in XLA goes into optimising code that then runs once. Flags hold per process."""
    if config.getoption("quick_xla"):
        flags = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
        if jax.__version_info__ <= (0, 10, 2):
            flags.append("--xla_cpu_use_fusion_emitters=false")
        os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()
        chosen = config.option.markexpr
        config.option.markexpr = f"({chosen}) and not full_xla" if chosen else "not full_xla"


def pytest_collection_finish():
    # What the imports made stays to the end, so no collection need look at it.
    gc.freeze()


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.sweep)], ids=["sample", "sweep"])
def sweeping(request):
    """Makes two tests of one: a sample for `make test`, and the whole sweep for `make fuzz`."""
    return request.param


@pytest.fixture
def some(sweeping, request):
    """`some(cases, count)` is all the cases in a sweep, and otherwise a sample that the test's name seeds."""
    choose = random.Random(request.node.name).sample
    return lambda cases, count=1: list(cases) if sweeping else choose(cases := list(cases), min(count, len(cases)))


@pytest.fixture
def float32():
    """JAX's default precision; the suite otherwise runs in float64."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def compilations(monkeypatch):
    """The traced programs that are taken through the compiler during the test."""
    made, original = [], Executable.__init__
    monkeypatch.setattr(Executable, "__init__", lambda self, traced: made.append(traced) or original(self, traced))
    return made
