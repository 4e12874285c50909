import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp

rng = np.random.default_rng(0)
W, STACKED = rng.normal(size=(128, 96)), rng.normal(size=(3, 128, 96))
A, B, C, D = (rng.normal(size=shape) for shape in [(4, 128), (128, 3), (4, 96), (3, 96)])

# Each program, for NumPy or for us, and how many products it keeps.
PROGRAMS = {
    "one matrix": (lambda xp, w, s, a, b, c, d: (a @ w, w.T @ b, a[0] @ w, b.T.reshape(3, 1, 128) @ w), 1),
    "both of its axes": (lambda xp, w, s, a, b, c, d: (a @ w, c @ w.T, w @ d.T, b.T @ w), 2),
    "one after another": (lambda xp, w, s, a, b, c, d: (a @ w, xp.sin(a @ w) @ w.T @ w), 3),
    "a batch": (lambda xp, w, s, a, b, c, d: (xp.einsum("bij,ib->jb", s, b), xp.einsum("bi,bij->bj", a[:3], s)), 1),
    "a sum": (lambda xp, w, s, a, b, c, d: a.T @ c + b @ d + w, 1),
    "a sum with a term that may cancel": (lambda xp, w, s, a, b, c, d: a.T @ c + w + b @ d, 2),
    "a sum with a term that is kept": (lambda xp, w, s, a, b, c, d: (a.T @ c + b @ d, b @ d), 2),
    "a sum over two axes": (
        lambda xp, w, s, a, b, c, d: xp.einsum("pqj,qpi->ij", c.reshape(2, 2, 96), a.reshape(2, 2, 128)) + b @ d,
        1,
    ),
}


def products_in(program):
    return sum(node.op.name == "dot" for node in program._ir.walk())


@pytest.mark.parametrize("name", PROGRAMS)
def test_thin_products_are_merged(name):
    (f, count), args = PROGRAMS[name], (W, STACKED, A, B, C, D)
    ours = lambda *args: f(xp, *args)
    assert products_in(ad.make_program(ours)(*args)) == count
    for got, expected in zip(*map(jax.tree.leaves, (ad.jit(ours)(*args), f(np, *args))), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-13 * np.abs(expected).max())


def test_a_nan_stays_in_its_own_product():
    clean, spoilt = ad.jit(lambda w, a, b: (a @ w, b @ w))(W, A, np.full_like(A, np.nan))
    assert np.isfinite(clean).all() and np.isnan(spoilt).all()


def test_products_of_many_rows_are_left_apart():
    tall = np.ones((64, 128))
    assert products_in(ad.make_program(lambda w, a, b: (a @ w, b @ w, a.T @ a + b.T @ b))(W, tall, tall)) == 4


@pytest.mark.parametrize(
    ("spec", "shape", "products"),
    [
        ("ik,jk->ij", (515, 128), 10),
        ("ki,kj->ji", (128, 260), 3),
        ("bikl,bjkm->jbmil", (2, 130, 128, 2), 3),
        ("ik,kj->ij", (256, 256), 1),
        ("ikl,jlk->ij", (256, 12, 12), 1),
    ],
)
def test_half_of_a_symmetric_product_is_computed(spec, shape, products):
    x, f = rng.normal(size=shape), lambda x: xp.einsum(spec, x, x)
    with ad.options(tiling=False):
        program = ad.make_program(f)(x)
    assert products_in(program) == products
    np.testing.assert_allclose(program.interpret(x), np.einsum(spec, x, x, optimize=True), rtol=0, atol=1e-11)
