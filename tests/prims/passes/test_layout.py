import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.primitives.contraction import split_spec
from tests.support.comparing import interpreted

rng = np.random.default_rng(0)
PARAMS = [rng.normal(size=shape) / 4 for shape in [(6, 32), (32, 32), (32,)]]
XS = rng.normal(size=(64, 6))


def network(params, x):
    return xp.tanh(xp.tanh(x @ params[0]) @ params[1]) @ params[2]


def adapted(params, xs):
    error = lambda params: xp.mean(network(params, xs) ** 2)
    return error([p - 0.1 * g for p, g in zip(params, ad.grad(error)(params))])


LOSSES = {
    "separate directions": lambda params, xs: xp.mean(
        ad.vmap(ad.derivative(network, 0, 0, 1, argnums=1), (None, 0))(params, xs) ** 2
    ),
    "a block of directions": lambda params, xs: xp.mean(ad.vmap(ad.laplacian(network, 1), (None, 0))(params, xs) ** 2),
    "a product per task": lambda params, xs: xp.mean(ad.vmap(adapted, (None, 0))(params, xs.reshape(2, 32, 6))),
    "rows that are gathered": lambda params, xs: xp.sum(
        xp.tanh(xp.tanh(xs @ params[0])[::-1][np.arange(64) // 2] @ params[1])
    ),
}


def slow_products(program):
    """The products of hidden layers in which the left operand's summed axis is not its last."""
    products = [node for node in program._ir.walk() if node.op.name == "dot"]
    large = [node for node in products if all(x.ndim > 1 and min(x.shape[-2:]) >= 16 for x in (node, *node.inputs))]
    specs = [split_spec(node.params["spec"]) for node in large]
    return [left for left, _, result in specs if left[-1] in result and not set(left) <= set(result)]


@pytest.mark.parametrize("name", LOSSES)
def test_every_large_product_takes_the_fast_form(name):
    f = ad.value_and_grad(LOSSES[name])
    with ad.options(layout=False):
        assert slow_products(ad.make_program(f)(PARAMS, XS))
    program = ad.make_program(f)(PARAMS, XS)
    assert not slow_products(program)
    for got in (program.interpret(PARAMS, XS), ad.jit(f)(PARAMS, XS)):
        for a, b in zip(*map(jax.tree.leaves, (got, interpreted(f, PARAMS, XS, planner=False))), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-14)


def test_layers_are_turned_without_transposing_their_values():
    program = ad.make_program(ad.grad(LOSSES["separate directions"]))(PARAMS, XS)
    assert max(node.size for node in program._ir.nodes if node.op.name == "transpose") <= 32 * 32
    assert "optimization_barrier" not in program.stablehlo("cuda")


@pytest.mark.parametrize("spec", ["ra,rb->ab", "ar,br->ba", "ar,ba->rb", "ba,br->ar"])
def test_of_a_thin_product_the_large_operand_is_not_transposed(spec):
    sizes = {"r": 512, "a": 32, "b": 2}
    x, y = (rng.normal(size=[sizes[name] for name in names]) for names in split_spec(spec)[:2])
    program = ad.make_program(lambda x, y: xp.einsum(spec, x, y))(x, y)
    assert all(node.size <= 1024 for node in program._ir.nodes if node.op.name == "stored")
    np.testing.assert_allclose(program.interpret(x, y), np.einsum(spec, x, y), atol=1e-12)


def test_the_weights_of_a_loop_are_transposed_ahead():
    w, x = PARAMS[1], rng.normal(size=(16, 32))
    program = ad.make_program(lambda w, x: ad.fori_loop(0, 5, lambda _, x: x @ w.T, x))(w, x)
    (loop,) = [node for node in program._ir.nodes if node.op.name == "scan"]
    assert "ab,bc->ac" in str(loop.params["body"]) and "transpose" not in str(loop.params["body"])
    np.testing.assert_allclose(program.interpret(w, x), x @ np.linalg.matrix_power(w.T, 5), atol=1e-12)
