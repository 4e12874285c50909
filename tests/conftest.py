import gc
import os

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
