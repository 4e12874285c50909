import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.graph import topological

X = np.array([0.3, -0.8, 1.1])
close = lambda got, expected: np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-12)


def test_gradients_nest_and_stay_tensors():
    x = ad.variable(X)
    y = xp.sin(x)
    for expected in (np.cos(X), -np.sin(X), -np.cos(X), np.sin(X)):
        y = ad.gradients(y, x)
        assert isinstance(y, ad.Tensor)
        close(y, expected)
    assert float(y[0]) == pytest.approx(np.sin(0.3))
    assert "0.2955" in str(y)
    assert f"{y[0]:.2f}" == "0.30"
    assert isinstance(ad.evaluate({"y": y, "n": 3})["y"], jax.Array)


def test_lists_and_grad_outputs():
    x, w = ad.variable(X), ad.variable(2.0)
    of_x, of_w = ad.gradients([x * w, xp.sum(x**2)], [x, w], [X, None])
    close(of_x, 4 * X)
    close(of_w, X @ X)
    close(ad.gradients(ad.gradients(x**2, x, grad_outputs=x * w), w), 2 * X @ X)


def test_equal_intermediates_stay_apart():
    x = ad.variable(X)
    h, h2 = xp.tanh(x), xp.tanh(x)
    close(ad.gradients(h * h2, h), np.tanh(X))
    same = x.reshape(3)
    close(ad.gradients(same * x, same), X)
    a, b = ad.variable(X), ad.variable(X)
    close(ad.gradients(a * b**2, a), X**2)


def test_paths_through_an_input_count():
    x = ad.variable(X)
    h = xp.sin(x)
    of_x, of_h = ad.gradients(h * x, [x, h])
    close(of_x, np.sin(X) + X * np.cos(X))
    close(of_h, X)


def test_an_intermediate_inside_an_earlier_gradient():
    x = ad.variable(X)
    h = xp.sin(x)
    k = h**2
    slope = ad.gradients(k**2, x)
    close(ad.gradients(slope, h), 12 * np.sin(X) ** 2 * np.cos(X))
    close(ad.gradients(ad.gradients(slope, k), h), 4 * np.cos(X))


def test_inside_transforms_and_transforms_inside():
    def curvature(w, x):
        x = ad.variable(x)
        return xp.sum(ad.gradients(ad.gradients(xp.sin(w * x), x), x))

    expected = np.sum(-4 * np.sin(2 * X) - 4 * X * np.cos(2 * X))
    close(ad.jit(ad.grad(curvature))(2.0, X), expected)
    w = ad.variable(2.0)
    close(ad.gradients(ad.jit(lambda x: curvature(w, x))(X), w), expected)
    close(ad.gradients(ad.grad(lambda x: x**3 * w)(w), w), 36)


def test_an_unconnected_input_is_an_error_unless_allowed():
    x = ad.variable(X)
    with pytest.raises(ValueError, match="not computed from input 0"):
        ad.gradients(x[0] ** 2, x[0])
    close(ad.gradients(x[0] ** 2, x[0], allow_unused=True), 0)
    close(ad.gradients(ad.gradients(2 * x, x), x), np.zeros(3))
    with pytest.raises(TypeError, match=r"ad\.variable"):
        ad.gradients(x * X, X)


def descend(w, steps, read, gradient):
    """With momentum, which is a step ahead of the loss that is read."""
    momentum = 0.0
    for _ in range(steps):
        loss = xp.sum(w**2)
        momentum = 0.5 * momentum + gradient(loss, w)
        w = w - 0.1 * momentum
        if read:
            float(loss)
    return w


def shrinkage(steps):
    w, momentum = 1.0, 0.0
    for _ in range(steps):
        momentum = 0.5 * momentum + 2 * w
        w -= 0.1 * momentum
    return w


@pytest.mark.parametrize(
    ("read", "gradient"),
    [(True, ad.gradients), (False, ad.gradients), (True, lambda _, w: ad.grad(lambda w: xp.sum(w**2))(w))],
    ids=["read", "unread", "grad"],
)
def test_a_descent_neither_compiles_nor_keeps_more_at_each_step(read, gradient, compilations):
    def run(steps):
        w = descend(ad.variable(X), steps, read, gradient)
        close(w, shrinkage(steps) * X)
        return len(topological([w._node]))

    short = run(10)
    compilations.clear()
    assert run(40) <= short
    assert not compilations


def test_gradients_go_through_steps_that_were_computed():
    start = ad.variable(X)
    close(ad.gradients(descend(start, 6, True, ad.gradients), start), shrinkage(6))
    middle = descend(ad.variable(X), 4, True, ad.gradients)
    close(ad.gradients(descend(middle, 6, True, ad.gradients), middle), shrinkage(6))


def test_an_intermediate_stays_inside_a_gradient_whose_variable_is_gone():
    h = xp.sin(x := ad.variable(X))
    slope = ad.gradients(h**2, x)
    del x
    close(h, np.sin(X))
    close(ad.gradients(slope, h), 2 * np.cos(X))
