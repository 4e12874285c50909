import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

rng = np.random.default_rng(0)
X, W = rng.normal(size=(50, 3)), rng.normal(size=(3, 4))

# name: function, the equations that should be left
CASES = {
    "identities": (lambda xp, x, w: -(-(x * 1 - 0) / 1), []),
    "constants": (
        lambda xp, x, w: xp.sin(xp.ones(3) * 2) * w[:, 0],
        ["constant", "slice", "reshape", "broadcast", "mul"],
    ),
    "late broadcast": (lambda xp, x, w: xp.exp(xp.broadcast_to(w, (9, 3, 4))), ["exp", "broadcast"]),
    "repeated rows": (lambda xp, x, w: xp.broadcast_to(x, (9, 50, 3)) @ w, ["dot", "broadcast"]),
    "transposes": (lambda xp, x, w: w.T @ x.T.T.T, ["dot"]),
    "slice of a join": (lambda xp, x, w: xp.concatenate([w.T, x])[4:], []),
    "known condition": (lambda xp, x, w: xp.where(xp.ones(3) > 0, x, xp.log(x * x)), []),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    f, left = CASES[name]
    program = ad.make_program(lambda x, w: f(xp, x, w))(X, W)
    assert sorted(node.op.name for node in program._ir.nodes) == sorted(left)
    np.testing.assert_allclose(program.interpret(X, W), f(np, X, W), rtol=1e-13)


def test_summed_per_example_gradients_are_one_product():
    per_example = ad.vmap(ad.grad(lambda w, x: xp.sum(xp.sin(x @ w))), (None, 0))
    program = ad.make_program(lambda x, w: per_example(w, x).sum(0))(X, W)
    assert max(node.size for node in program._ir.nodes) == 50 * 4
    np.testing.assert_allclose(program.interpret(X, W), X.T @ np.cos(X @ W), rtol=1e-12)


def test_no_value_is_assumed_to_be_finite():
    assert np.isnan(ad.jit(lambda x: (0 * x, x - x, x / x))(np.inf)).all()
