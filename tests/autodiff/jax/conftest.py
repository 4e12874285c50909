import warnings

import pytest

import autodiff.jax as aj


@pytest.fixture(autouse=True)
def planned():
    """A call that goes to JAX agrees with JAX whatever we do, so it fails unless a test expects it."""
    with warnings.catch_warnings(action="error", category=aj.NotPlannedWarning):
        yield
