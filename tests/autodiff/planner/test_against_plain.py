"""The plan changes cost only: random programs under random nests of transforms, against plain expansion."""

import os
import random

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import interpreted

PROGRAMS = int(os.environ.get("PLANNER_PROGRAMS", 180))


class Maker:
    """Draws functions from arrays of one shape to that shape. All choices are made before anything is traced."""

    def __init__(self, seed):
        self.choose, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.shape = self.choose.choice([(1,), (2,), (3,), (5,), (3, 1), (3, 2), (2, 2), (2, 5), (6, 2)])

    def array(self, *shape):
        return self.numbers.uniform(-0.7, 0.7, shape or self.shape)

    def layer(self):
        width, c = self.shape[-1], self.array()
        w, back, order = self.array(width, 3), self.array(3, width), self.numbers.permutation(width)
        return self.choose.choice(
            [
                lambda x, y: xp.tanh(x @ w) @ back,
                lambda x, y: (xp.sin(x @ w) * xp.sigmoid(y @ w)) @ back,
                lambda x, y: ad.vmap(lambda row, other: xp.tanh(row * other))(x, y),
                lambda x, y: x * y,
                lambda x, y: x + 0.5 * y,
                lambda x, y: x - y * c,
                lambda x, y: x / (2 + y**2),
                lambda x, y: xp.sqrt(1 + x**2) + xp.log(3 + xp.cos(y)),
                lambda x, y: xp.sin(x) * ad.stop_gradient(y),
                lambda x, y: x * xp.mean(xp.cos(y), axis=0),
                lambda x, y: x * xp.sum(y, axis=-1, keepdims=True) / 4,
                lambda x, y: xp.where(c > 0, x, xp.exp(-(y**2))),
                lambda x, y: x[..., order] * xp.flip(y, 0),
                lambda x, y: xp.stack([x[..., at] * y[..., 0] for at in range(width)], -1),
                lambda x, y: xp.concatenate([x[..., 1:], y[..., :1] ** 3], -1),
                lambda x, y: x.at[0].set(y[-1]),
            ]
        )

    def derivative(self, depth):
        """Some derivative in x of a function that may close over x, or read y."""
        inner, shape, size = self.function(depth - 1), self.shape, int(np.prod(self.shape))
        v, i, j = self.array(), self.choose.randrange(shape[-1]), self.choose.randrange(size)
        unit = np.broadcast_to(np.eye(shape[-1])[i], shape)
        second = self.choose.choice(
            [lambda z, x, y: y, lambda z, x, y: x, lambda z, x, y: z, lambda z, x, y: xp.asarray(v)]
        )
        square = lambda matrix: matrix.reshape(size, size)
        summed = lambda f: lambda z: xp.sum(f(z))

        def by_gradients(f, x, y):
            z = xp.copy(x)
            return ad.gradients(f(z), z, allow_unused=True)

        spellings = [
            lambda f, x, y: ad.grad(summed(f))(x),
            lambda f, x, y: ad.grad(lambda z: xp.mean(f(z)[..., 0]))(x)[..., i : i + 1] * y,
            lambda f, x, y: ad.grad(lambda z: xp.sum(f(z) ** 2))(x) * 0.1,
            lambda f, x, y: xp.sum(ad.grad(summed(f))(x) * v, axis=-1, keepdims=True) + x,
            lambda f, x, y: xp.sum(ad.grad(summed(f))(x) * y) * v,
            lambda f, x, y: sum(ad.value_and_grad(lambda z: xp.mean(f(z)))(x)),
            lambda f, x, y: sum(ad.grad(lambda a, b: xp.sum(f(a) * b), (0, 1))(x, y)),
            by_gradients,
            lambda f, x, y: ad.jvp(f, (x,), (unit,))[1],
            lambda f, x, y: ad.jvp(f, (x,), (v,))[1],
            lambda f, x, y: xp.multiply(*ad.jvp(f, (x,), (y,))),
            lambda f, x, y: ad.vjp(f, x)[1](y)[0],
            lambda f, x, y: square(ad.jacfwd(f)(x)).T[np.arange(j, size), np.arange(size - j)].sum() * y,
            lambda f, x, y: square(ad.jacfwd(f)(x))[[j, 0, j]][:, j].sum() * y,
            lambda f, x, y: xp.diagonal(square(ad.jacfwd(f)(x))).reshape(shape),
            lambda f, x, y: xp.trace(square(ad.jacrev(f)(x))) * y,
            lambda f, x, y: square(ad.jacobian(f)(x))[j].reshape(shape),
            lambda f, x, y: (square(ad.jacfwd(f)(x)) @ y.reshape(size)).reshape(shape),
            lambda f, x, y: ad.vmap(lambda t: ad.jvp(f, (x,), (t,))[1])(xp.stack([v, y, unit])).sum(0),
            lambda f, x, y: ad.vmap(ad.grad(summed(f)))(xp.stack([x, y]))[0],
        ]
        if depth > 1 and self.choose.random() < 0.3:
            inner, d = self.function(depth - 2), ad.derivative
            spellings = [
                lambda f, x, y: ad.laplacian(f)(x),
                lambda f, x, y: ad.hessian_diagonal(summed(f))(x) * y,
                lambda f, x, y: xp.trace(square(ad.hessian(summed(f))(x))[1:, 1:]) + y,
                lambda f, x, y: xp.sum(square(ad.hessian(summed(f))(x)) * y.reshape(size) * v.reshape(size, 1)) * v,
                lambda f, x, y: y * d(f, 0, j)(x) - 2 * d(f, j, j)(x) + d(f, 0)(x) / (2 + x**2),
            ]
        spelling = self.choose.choice(spellings)
        return lambda x, y: spelling(lambda z: inner(z, second(z, x, y)), x, y)

    def function(self, depth):
        steps = [self.layer() for _ in range(self.choose.randint(0 if depth else 1, 2))]
        for _ in range(self.choose.choice([1, 1, 2]) if depth else 0):
            steps.insert(self.choose.randint(0, len(steps)), self.derivative(depth))
        reads = [
            (self.choose.choice([0, at + 1 if at else 0]), self.choose.randint(0, at + 1)) for at in range(len(steps))
        ]
        a, b = self.choose.choice([(1, 1), (2, -0.5), (1, 0)])

        def run(x, y):
            values = [x, y]
            for step, (first, second) in zip(steps, reads):
                values.append(step(values[first], values[second]))
            return a * values[-1] + b * values[-2] if b else values[-1]

        return run


@pytest.mark.parametrize("seeds", np.array_split(np.arange(PROGRAMS), 6), ids=lambda seeds: f"from {seeds[0]}")
def test_planned_equals_plain(seeds, some):
    for seed in some(seeds.tolist(), 8):
        maker = Maker(seed)
        f, x, y = maker.function(1 + seed % 3), maker.array(), maker.array()
        plain = interpreted(f, x, y, planner=False)
        np.testing.assert_allclose(
            interpreted(f, x, y), plain, rtol=0, atol=1e-10 * (1 + np.abs(plain).max()), err_msg=f"seed {seed}"
        )


@pytest.mark.parametrize("first", [1000, 1030])
def test_reversing_a_plan_equals_plain(first, some):
    """A plan that is to be reversed takes shortcuts of its own."""
    for seed in some(range(first, first + 30), 10):
        maker = Maker(seed)
        f, x, y = maker.function(1 + seed % 2), maker.array(), maker.array()
        pulled = lambda x, y, f=f: xp.stack(ad.vjp(f, x, y)[1](y))
        plain = interpreted(pulled, x, y, planner=False)
        tolerance = 1e-10 * (1 + np.abs(plain).max())
        np.testing.assert_allclose(interpreted(pulled, x, y), plain, rtol=0, atol=tolerance, err_msg=f"seed {seed}")


def test_a_coefficient_that_travels_with_the_derivatives_keeps_its_own_gradient():
    def loss(w, xs):
        u = lambda x: xp.sum(xp.tanh(xp.tanh(x @ w) @ w))
        diffusion = lambda x: ad.derivative(u, 1)(x) - xp.exp(u(x)) * ad.derivative(u, 0, 0)(x)
        return xp.mean(ad.vmap(diffusion)(xs) ** 2)

    w, xs = np.random.default_rng(0).normal(size=(2, 2, 2))
    gradient = lambda w, xs: ad.vjp(loss, w, xs)[1](1.0)
    assert "3 values travel" in ad.explain(gradient)(w, xs)
    np.testing.assert_allclose(interpreted(gradient, w, xs), interpreted(gradient, w, xs, planner=False), rtol=1e-11)
