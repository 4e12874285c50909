import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.primitives.contraction import split_spec

rng = np.random.default_rng(0)


@pytest.mark.parametrize("spec", ["ea,eac->ec", "eab,eabc->ec", "eb,eabc->cea", "ec,eab->eabc", "eac,eabc->eb"])
def test_products_of_a_few_components_are_written_out(spec):
    sizes = {"e": 128, "a": 3, "b": 2, "c": 16}
    x, y = (rng.normal(size=[sizes[name] for name in names]) for names in split_spec(spec)[:2])
    program = ad.make_program(lambda x, y: xp.einsum(spec, x, y))(x, y)
    assert " dot" not in str(program)
    np.testing.assert_allclose(program.interpret(x, y), np.einsum(spec, x, y), atol=1e-13)


def test_a_sum_over_components_is_written_out():
    x = rng.normal(size=(128, 3, 2, 16))
    program = ad.make_program(lambda x: xp.sum(x * x, (1, 2)))(x)
    assert "reduce_sum" not in str(program)
    np.testing.assert_allclose(program.interpret(x), np.sum(x * x, (1, 2)), rtol=1e-13)


TERMS = {
    "products": lambda np, x, y: x * (x * y[0] - y),
    "a choice": lambda np, x, y: x * np.where(x > 0, x, -y),
    "terms that are read again": lambda np, x, y: (z := x * y) * np.tanh(z),
}


@pytest.mark.parametrize("count", [8, 11, 64])
@pytest.mark.parametrize("name", TERMS)
def test_a_sum_over_directions_is_added_in_bands(name, count):
    x, y = rng.normal(size=(2, count, 2, 256))
    program = ad.make_program(lambda x, y: TERMS[name](xp, x, y).sum(0))(x, y)
    assert "reduce_sum" not in str(program)
    assert [node.shape for node in program._ir.nodes if node.op.name == "once"] == [(count // 4, 2, 256)]
    np.testing.assert_allclose(program.interpret(x, y), TERMS[name](np, x, y).sum(0), atol=1e-12)


@pytest.mark.full_xla
def test_a_value_in_bands_still_equals_its_own_maximum():
    x, y = rng.normal(size=(2, 12, 512)).astype(np.float32)
    peaks = ad.jit(lambda x, y: ((z := x * y + x) * xp.where(z == z.max(0), 1.0, 0.0)).sum(0))(x, y)
    np.testing.assert_allclose(peaks, (x * y + x).max(0), atol=1e-5)
