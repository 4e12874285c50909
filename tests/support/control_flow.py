"""Functions of `x` with loops and branches, which they take from the namespace `m`."""

import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def recurrence(m, x):
    def step(carry, u):
        h, late, count = carry["h"], carry["late"], carry["count"]
        return {"h": xp.sin(h * u + xp.exp(x)), "late": late * 0.5 + h[0], "count": count + 1}, late * u + count

    carry, ys = m.scan(step, {"h": np.ones(3), "late": 0, "count": 0}, x, reverse=True)
    return xp.sum(carry["h"]) + xp.sum(ys * ys)


def loop_in_loop(m, x):
    inner = lambda c: m.fori_loop(1, 3, lambda i, v: xp.cos(v * x) * i, c)
    return xp.sum(m.scan(lambda c, _: (inner(c) + c, None), x, length=2)[0])


def branch_in_loop(m, x):
    step = lambda c, u: (m.cond(u > 0, lambda v: xp.sin(v * u), lambda v: v * v + x[0], c), None)
    return m.scan(step, x[1], x)[0]


def three_ways(m, x):
    return xp.sum(m.switch(xp.astype(x[0] * 10, int) // 2, [xp.sin, lambda v: v * x[1] ** 3, lambda v: v * v], x))


def derivative_in_body(m, x):
    energy = lambda q: xp.sum(xp.cos(q * x))
    return xp.sum(m.fori_loop(0, 2, lambda _, q: q - 0.1 * ad.grad(energy)(q), x))


def recomputed(m, x):
    layer = m.checkpoint(lambda v, scale: xp.tanh(v * x) * scale)
    return xp.sum(m.checkpoint(lambda v: layer(layer(v, 2.0), scale=3))(x) ** 2)


def until(m, x):
    _, total, _ = m.while_loop(
        lambda s: s[0] < 1.2, lambda s: (s[0] + 0.6, s[1] * s[2], xp.sin(s[2] * x)), (x[0], x, x)
    )
    return xp.sum(total)
