"""A sample always runs, and `make fuzz` runs them all. `python -m tests.sweep` counts the verdicts."""

import re
import zlib

import pytest

import autodiff.numpy as xp
from autodiff import custom_jvp, stop_gradient
from autodiff.jax_import import arithmetic
from tests.sweep.catalogue import EXCUSED, FUNCTIONS
from tests.sweep.judging import verdict

# By name, so that a function that JAX adds leaves the rest of the sample as it is.
SAMPLE = [name for name in FUNCTIONS if name not in EXCUSED and not zlib.crc32(name.encode()) % 50]


@pytest.mark.parametrize("name", SAMPLE)
def test_a_sample_agrees_with_jax(name):
    verdict(name)


@pytest.mark.sweep
@pytest.mark.parametrize("on_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_jax(name, on_complex):
    verdict(name, on_complex=on_complex)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if re.search("linalg|gather|scatter|dynamic", name)])
def test_agrees_with_jax_under_vmap(name):
    verdict(name, mapped=True)


def test_a_wrong_second_derivative_is_found(monkeypatch):
    wrong = custom_jvp(xp.sin)
    wrong.defjvp(lambda xs, dxs: (wrong(*xs), stop_gradient(xp.cos(*xs)) * dxs[0]))
    monkeypatch.setitem(arithmetic._FUNCTIONS, "sin", wrong)
    with pytest.raises(AssertionError, match="Hv at small"):
        verdict("numpy.sin")
