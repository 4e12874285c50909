"""Convolution in its full generality, and in training."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import autodiff as ad
import autodiff.numpy as xp
from autodiff.numpy.convolution import general_conv
from prims.ir.axes import MIXED, row_axes
from tests.support.comparing import assert_same, interpreted
from tests.support.records import uniform

CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


@pytest.mark.parametrize(
    "steps",
    [
        ((2, 3), ((1, 2), (0, 1)), (3, 2), (1, 2), 2),
        ((1, 2), ((-2, 3), (4, -1)), (2, 1), (2, 1), 1),
        ((4, 1), ((-3, 5), (-1, -1)), (1, 3), (1, 1), 4),
    ],
)
def test_input_dilation_and_negative_padding_agree_with_jax(steps):
    x, kernel = uniform(2, 4, 5, 4), uniform(3, 2, 4 // steps[-1], 4, seed=1)
    ours = ad.value_and_grad(lambda x, kernel: xp.sin(general_conv(x, kernel, *steps)).sum(), (0, 1))
    theirs = lambda x, kernel: jnp.sin(lax.conv_general_dilated(x, kernel, *steps[:-1], CHANNELS_LAST, steps[-1])).sum()
    expected = jax.jit(jax.value_and_grad(theirs, (0, 1)))(x, kernel)
    assert_same(interpreted(ours, x, kernel), expected)
    assert_same(ad.jit(ours)(x, kernel), expected)


@pytest.mark.parametrize(("padding", "size"), [("SAME", 6), ("VALID", 7)])
def test_the_transposed_kernel_gives_the_transpose(padding, size):
    x, kernel, options = uniform(size, 4), uniform(3, 2, 6, seed=1), {"stride": 2, "padding": padding, "groups": 2}
    y = uniform(3, 6, seed=2)
    pulled = interpreted(ad.grad(lambda x: xp.vdot(xp.conv(x, kernel, **options), y)), x)
    assert_same(interpreted(lambda y: xp.conv_transpose(y, kernel, **options, transpose_kernel=True), y), pulled)


def test_a_critic_trains_through_a_gradient_penalty():
    def our_critic(weights, x):
        hidden = xp.max_pool(xp.tanh(xp.conv(x, weights[0], padding="SAME")), (2, 2), 2)
        hidden = xp.tanh(xp.conv_transpose(hidden, weights[1], 2, "SAME"))
        return xp.avg_pool(xp.tanh(xp.conv(hidden, weights[2], 2, 1, 2, groups=2)), (2, 2)).sum()

    def their_critic(weights, x):
        hidden = jnp.tanh(lax.conv_general_dilated(x, weights[0], (1, 1), "SAME", dimension_numbers=CHANNELS_LAST))
        hidden = jnp.tanh(lax.conv_transpose(hidden.reshape(-1, 3, 2, 3, 2, 3).max((2, 4)), weights[1], (2, 2), "SAME"))
        last = lax.conv_general_dilated(hidden, weights[2], (2, 2), [(1, 1)] * 2, None, (2, 2), CHANNELS_LAST, 2)
        return jnp.tanh(last).sum() / 4

    def penalty(grad, critic):
        return lambda weights, x: (((grad(critic, 1)(weights, x) ** 2).sum((1, 2, 3)) ** 0.5 - 1) ** 2).mean()

    x = uniform(3, 6, 6, 2)
    weights = [0.2 * uniform(3, 3, *channels, seed=at) for at, channels in enumerate([(2, 3), (3, 4), (2, 2)], 1)]
    step = ad.jit(ad.value_and_grad(penalty(ad.grad, our_critic)))
    first, gradients = step(weights, x)
    assert_same((first, gradients), jax.jit(jax.value_and_grad(penalty(jax.grad, their_critic)))(weights, x))
    for _ in range(40):
        loss, gradients = step(weights, x)
        weights = [w - 0.05 * np.asarray(g) for w, g in zip(weights, gradients)]
    assert loss < first / 10


@pytest.mark.parametrize("groups", [1, 2])
def test_examples_stay_in_step_and_space_does_not(groups):
    def layer(x, kernel):
        return xp.avg_pool(xp.max_pool(xp.conv(x, kernel, padding="SAME", groups=groups), (2,)), (2,), 2)

    arguments = uniform(5, 3, 6, 4), uniform(3, 4 // groups, 4)
    program = ad.make_program(ad.vmap(layer, (0, None)), "primitive")(*arguments)._ir
    assert [row_axes(program.outputs, {program.inputs[0]: axis})[0] for axis in range(3)] == [0, 1, MIXED]


def test_the_lowering_asks_for_the_chosen_precision():
    lowered = lambda: ad.make_program(xp.conv, "primitive")(uniform(4, 1), uniform(2, 1, 1)).stablehlo("cuda")
    assert "HIGHEST" in lowered()
    with ad.options(matmul_precision="default"):
        assert "HIGHEST" not in lowered()


def test_a_window_larger_than_the_input_gives_nothing_and_no_gradient():
    x, kernel = uniform(2, 1), uniform(3, 1, 1)
    assert_same(ad.grad(lambda *both: xp.conv(*both).sum(), (0, 1))(x, kernel), [0 * x, 0 * kernel])


def test_ties_in_a_pooled_window_share_equally():
    x = np.array([[3.0, 3.0], [3.0, -1.0]])[..., None]
    assert_same(interpreted(ad.grad(lambda x: xp.max_pool(x, (2, 2)).sum()), x), (x == 3) / 3)
