"""The passes for the GPU, judged on the interpreter."""

import jax
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.interpreter import interpret
from prims.ir.lowering import emit
from prims.passes.pipeline import optimize
from prims.target import Target

rng = np.random.default_rng(0)
PARAMS = [rng.normal(size=shape) / 3 for shape in [(5, 8), (8, 8), (8,), (8, 8), (8,)]]
XS = rng.normal(size=(40, 5))


def network(params, x):
    return xp.tanh(xp.tanh(xp.tanh(x @ params[0]) @ params[1] + params[2]) @ params[3]) @ params[4]


def mean_square(residual):
    return ad.value_and_grad(lambda params, xs: xp.mean(ad.vmap(residual, (None, 0))(params, xs) ** 2))


def adapted(params, xs):
    error = lambda params: xp.mean(network(params, xs) ** 2)
    return error([p - 0.1 * g for p, g in zip(params, ad.grad(error)(params))])


def crossed(params, xs):
    """Each matrix is read before and after the other, so the products cannot all be merged."""
    a, b = xp.tanh(xs @ params[0]), xp.sin(xs @ params[0])
    return xp.sum(xp.tanh(xp.tanh(a @ params[1]) @ params[3]) * xp.tanh(xp.tanh(b @ params[3]) @ params[1]))


def centred(params, xs):
    """A sum over one part of a stack leads to another part."""
    a = xp.tanh(xs @ params[0])
    return xp.sum(xp.sin(a @ params[1]) * xp.cos((a - xp.sum(a, 0) / 40) @ params[1]))


def unrolled(params, xs):
    hidden = xp.tanh(xs @ params[0])
    return sum(xp.sum(xp.tanh(xp.sin(hidden + at) @ params[1])) for at in range(33))


STEPS = {
    "a fourth derivative": mean_square(ad.derivative(network, 0, 0, 0, 0, argnums=1)),
    "a batch of directions": mean_square(ad.laplacian(network, 1)),
    "weights for each task": lambda params, xs: mean_square(adapted)(params, xs.reshape(2, 20, 5)),
    **{f.__name__: ad.value_and_grad(f) for f in (crossed, centred, unrolled)},
}


def for_gpu(f, *args, devices=1):
    primitive = ad.make_program(f, "primitive")(*args)._ir
    return primitive, optimize(primitive, Target("cuda", devices))


@pytest.mark.parametrize("name", STEPS)
def test_the_results_stay(name, some):
    for devices in some([1, 2]):
        before, after = (interpret(p, [*PARAMS, XS]) for p in for_gpu(STEPS[name], PARAMS, XS, devices=devices))
        for got, expected in zip(after, before, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize(
    "spec", ["abc,cd->abd", "abc,abd->dc", "abc,bad->cd", "abcd,ce->adeb", "ab,b->a", "a,b->ba", "abc,ac->ba", "a,a->"]
)
def test_every_kind_of_product_keeps_its_value(spec):
    sizes = dict(zip("abcde", (2, 3, 4, 5, 6)))
    xs = [rng.normal(size=[sizes[name] for name in spec.split("->")[0].split(",")[at]]) for at in (0, 0, 1)]
    pair = lambda xp, x, y, w: [xp.einsum(spec, x, w), xp.einsum(spec, y, w)]
    got = interpret(for_gpu(lambda *xs: pair(xp, *xs), *xs)[1], xs)
    np.testing.assert_allclose(got, pair(np, *xs), rtol=1e-12, atol=1e-13)


def test_a_layer_has_three_products_and_two_stacks():
    _, program = for_gpu(STEPS["a fourth derivative"], PARAMS, XS)
    names = [node.op.name for node in program.nodes]
    # The first layer has one product forward and one for its weights.
    assert (names.count("dot"), names.count("concatenate")) == (2 + 2 * 3, 2 * 2)


def test_a_constraint_on_the_layout_does_not_stop_an_export():
    _, program = for_gpu(STEPS["a batch of directions"], PARAMS, XS)
    step = jax.jit(lambda *arguments: emit(program, arguments))
    assert "LayoutConstraint" in step.trace(*PARAMS, XS).lower(lowering_platforms=("cuda",)).as_text()
    assert "LayoutConstraint" not in jax.export.export(step, platforms=["cuda"])(*PARAMS, XS).mlir_module()
