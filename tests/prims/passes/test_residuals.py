import jax
import numpy as np
import pytest

import autodiff as ad
from tests.support.comparing import assert_same

rng = np.random.default_rng(0)
W, XS = rng.normal(size=(64, 64)) / 8, rng.normal(size=(40, 3, 64))


def recurrent(engine, reverse=False, wrap=lambda step: step):
    xp, scan = engine.numpy, getattr(engine, "lax", engine).scan

    def loss(w, xs):
        step = lambda h, x: (xp.sin(xp.tanh(h @ w + x) @ w), h[0, 0])
        h, ys = scan(wrap(step), xs[0], xs, reverse=reverse)
        return xp.sum(h**2) + xp.sum(ys**2)

    return loss


def products(f, **options):
    """Apart from those for the gradient of the weights."""
    with ad.options(**options):
        return sum(node.op.name == "dot" and node.size < W.size for node in ad.make_program(f)(W, XS)._ir.walk())


def test_a_backward_loop_computes_no_product_again():
    assert products(ad.grad(recurrent(ad))) == 2 + 2


def test_unless_asked_to_or_short_of_memory():
    assert products(ad.grad(recurrent(ad, wrap=ad.checkpoint))) == 2 + 2 + 2
    assert products(ad.grad(recurrent(ad)), memory_budget=XS.nbytes, tiling=False) == 2 + 2 + 2


def test_the_gradient_of_a_gradient_has_four_loops():
    program = ad.make_program(DERIVATIVES["twice"](ad))(W, XS)._ir
    assert sum(node.op.name == "scan" for node in program.nodes) == 4


DERIVATIVES = {
    "backwards": lambda engine: engine.grad(recurrent(engine, reverse=True)),
    "twice": lambda engine: engine.grad(lambda w, xs: (engine.grad(recurrent(engine))(w, xs) ** 2).sum()),
    "one body on other data": lambda engine: engine.grad(
        lambda w, xs: (loss := recurrent(engine))(w, xs) * loss(w, xs[::-1]) * loss(w.T, xs) + loss(w, xs[:39])
    ),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_each_step_reads_its_own_product(name):
    found = ad.make_program(DERIVATIVES[name](ad))(W, XS).interpret(W, XS)
    assert_same(found, jax.jit(DERIVATIVES[name](jax))(W, XS), 1e-9)
