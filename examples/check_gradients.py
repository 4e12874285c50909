"""Find the mistake in a hand-written double gradient, then check the corrected one on generated inputs.

Softmax has the gradient y * (g - sum(g * y)). Differentiating that in y takes the product rule, because y appears
twice. The first attempt forgets the y inside the sum. Its first derivatives are perfect, so ordinary training works,
and only a gradient penalty or a Hessian goes wrong.
"""

import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def first_attempt(y, g, h):
    return h * (g - xp.sum(g * y))


def corrected(y, g, h):
    return h * (g - xp.sum(g * y)) - g * xp.sum(h * y)


def softmax_with(double_gradient_in_y):
    @ad.custom_vjp
    def softmax_grad(y, g):
        return y * (g - xp.sum(g * y))

    def softmax_double_grad(saved, h):
        y, g = saved
        return double_gradient_in_y(y, g, h), softmax_grad(y, h)

    softmax_grad.defvjp(lambda y, g: (softmax_grad(y, g), (y, g)), softmax_double_grad)

    @ad.custom_vjp
    def softmax(x):
        return xp.softmax(x)

    def forward(x):
        y = softmax(x)
        return y, y

    softmax.defvjp(forward, lambda y, g: (softmax_grad(y, g),))
    return softmax


def loss_with(softmax):
    return lambda parameters: xp.sum(xp.sin(softmax(parameters["w"] @ parameters["x"])))


def main():
    rng = np.random.default_rng(0)
    parameters = {"w": rng.normal(size=(3, 2)), "x": rng.normal(size=2)}
    loss = loss_with(softmax_with(first_attempt))

    ad.testing.check_grads(loss, (parameters,), order=1)
    print("The first attempt passes at order 1. At order 2:\n")
    try:
        ad.testing.check_grads(loss, (parameters,), order=2)
    except ad.testing.GradientError as error:
        print(error)
        assert error.order == 2 and "softmax_grad" in str(error)
    else:
        raise AssertionError("the mistake went unnoticed")

    softmax = softmax_with(corrected)
    ad.testing.check_grads(loss_with(softmax), (parameters,), order=3)
    print("\nThe corrected rule passes through order 3.")

    # In a test file, pytest collects this by its name.
    test_softmax = ad.testing.gradient_test(ad.testing.strategies.arrays((4,)), max_examples=5)(softmax)
    test_softmax()
    print("It passes on generated inputs too.")


if __name__ == "__main__":
    main()
