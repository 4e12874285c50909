"""`gradients` across the edge of a transform follows every path, or says that it cannot."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

X = np.array([0.3, -0.8])
close = lambda got, expected: np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-12)
residual = lambda u, x: ad.gradients(u + x, x)


def with_hidden(x):
    hidden = xp.exp(x)
    return hidden**3, hidden


def slope_with_hidden(x):
    y, hidden = with_hidden(x := ad.variable(x))
    return ad.gradients(y, x), hidden


def test_jit_follows_paths_between_its_arguments():
    x, f = ad.variable(X), ad.jit(residual)
    close(f(np.sin(X), X), 1)
    close(f(xp.sin(x), x), np.cos(X) + 1)
    close(f(x, x), 2)
    close(ad.jit(ad.gradients)(xp.sin(x), x), np.cos(X))
    close(ad.jit(lambda x: f(xp.sin(x), x))(X), np.cos(X) + 1)
    close(ad.jit(lambda u: residual(u, x))(xp.sin(x)), np.cos(X) + 1)
    u = xp.sin(x)
    close(ad.jit(lambda x: residual(u, x))(x), np.cos(X) + 1)


def test_paths_are_followed_into_a_gradient_that_jit_took():
    slope, hidden = ad.jit(slope_with_hidden)(ad.variable(X))
    close(ad.gradients(slope + hidden, hidden), 6 * np.exp(2 * X) + 1)


BETWEEN_ARGUMENTS = {
    "vmap": ad.vmap(residual),
    "vmap in vmap": lambda u, x: ad.vmap(ad.vmap(residual))(xp.sin(rows := x[None]), rows),
    "vmap, closed over": lambda u, x: ad.vmap(lambda u: residual(u, x))(u),
    "jit in vmap": ad.vmap(ad.jit(residual)),
    "grad": ad.grad(lambda u, x: xp.sum(u * residual(u, x))),
    "jvp": lambda u, x: ad.jvp(residual, (u, x), (X, X)),
    "cond": lambda u, x: ad.cond(True, residual, residual, u, x),
    "cond, closed over": lambda u, x: ad.cond(True, lambda x: residual(u, x), xp.sin, x),
    "scan": lambda u, x: ad.scan(lambda _, row: (None, residual(*row)), None, (u, x)),
    "carry": lambda u, x: ad.scan(lambda c, _: (c, residual(*c)), (u, x), length=2),
    "next carry": lambda u, x: ad.scan(lambda c, _: ((xp.sin(c[1]), c[1]), residual(*c)), (X, x), length=2),
    "earlier step": lambda u, x: ad.scan(lambda c, _: ((c[1], c[1] * x), residual(c[0], x)), (X, X), length=3),
    "while_loop": lambda u, x: ad.while_loop(lambda c: c[0] < 0.5, lambda c: residual(c, x), u),
    "composite": ad.composite(residual),
    "custom_jvp": ad.custom_jvp(residual),
}


@pytest.mark.parametrize("name", BETWEEN_ARGUMENTS)
def test_a_path_between_arguments_is_refused(name):
    x = ad.variable(X)
    with pytest.raises(ValueError, match=r"cannot be followed.*ad\.variable"):
        BETWEEN_ARGUMENTS[name](xp.sin(x), x)


BETWEEN_RESULTS = {
    "vmap": ad.vmap(with_hidden),
    "out_axes": lambda x: ad.vmap(with_hidden, out_axes=1)(xp.stack([x, x])),
    "nested": ad.checkpoint(ad.vmap(with_hidden)),
    "an inner gradient": ad.vmap(slope_with_hidden),
    "cond": lambda x: ad.cond(True, with_hidden, with_hidden, x),
    "scan": lambda x: ad.scan(lambda c, x: (c, with_hidden(x)), None, x)[1],
    "a later step": lambda x: ad.scan(lambda c, _: ((c[1], h := xp.sin(c[1])), h), (x, x), length=3),
    "aux": lambda x: ad.grad(lambda x: with_hidden(xp.sum(x)), has_aux=True)(x),
    "vjp": lambda x: ((found := ad.vjp(with_hidden, x, has_aux=True))[1](X), found[2]),
    "composite": ad.composite(with_hidden),
}


@pytest.mark.parametrize("name", BETWEEN_RESULTS)
def test_a_path_between_results_is_refused(name):
    y, hidden = BETWEEN_RESULTS[name](ad.variable(X))
    y = y[0] if isinstance(y, tuple) else y
    with pytest.raises(ValueError, match=r"cannot be followed.*xp\.copy"):
        ad.gradients([y, hidden], hidden)
    ad.gradients([y, hidden := xp.copy(hidden)], hidden)


def test_a_path_through_a_gradient_that_a_transform_closed_over_is_refused():
    x = ad.variable(X)
    y, hidden = with_hidden(x)
    slope = ad.checkpoint(lambda: ad.gradients(y, x))()
    with pytest.raises(ValueError, match="inside checkpoint"):
        ad.gradients(slope + hidden, hidden)


def test_what_hides_no_path_is_answered():
    x = ad.variable(X)
    close(ad.vmap(lambda u, x: residual(u, ad.variable(x)))(xp.sin(x), x), 1)
    close(ad.vmap(residual)(ad.stop_gradient(xp.sin(x)), x), 1)
    close(ad.vmap(lambda x, source: ad.gradients(x**2, x) - source)(x, xp.sin(x)), 2 * X - np.sin(X))
    close(ad.vmap(lambda a: ad.vmap(lambda b: ad.gradients(a * b, a))(x))(x), [X, X])
    close(ad.fori_loop(0, 3, lambda _, w: w - 0.25 * ad.gradients(w**2, w), x), X / 8)
    close(ad.checkpoint(residual)(xp.sin(x), x), np.cos(X) + 1)
    y, hidden = ad.vmap(with_hidden)(x)
    close(ad.gradients(y * hidden, y), np.exp(X))
    value, tangent = ad.jvp(xp.sin, (x,), (X,))
    close(ad.gradients(value * tangent, value), X * np.cos(X))
