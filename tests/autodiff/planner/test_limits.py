"""Runaway programs are refused early and under a memory cap, and the error names a way out."""

import re
import resource
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from prims.ir.options import current_options

MEMORY_CAP = 3 * 2**30
rng = np.random.default_rng(0)
ones = lambda size: np.ones(size, np.float32)


def nest(transform, f, times):
    return reduce(lambda f, _: transform(f), range(times), f)


def network(inputs):
    weights = [rng.random((rows, 8), np.float32) for rows in (inputs, 8, 8, 8)]
    return lambda x: xp.sum(reduce(lambda x, w: xp.tanh(x @ w), weights, x))


def chain(x, steps):
    for _ in range(steps):
        x = x + 0.001 * xp.sin(x)
    return x


def long_chain(x):
    return chain(x, current_options().max_equations // 1000)


def endless(x):
    while True:
        x = xp.sin(x) * x


def without_the_planner():
    with ad.options(planner=False):
        nest(ad.grad, lambda x: xp.tanh(xp.sin(x) * x), 40)(1.0)


def twice(f):
    compiled = ad.jit(f)
    return lambda x: compiled(compiled(x))


def along_a_new_direction(f):
    direction = rng.random(20, np.float32)
    return lambda x: ad.jvp(f, (x,), (direction,))[1]


product = ad.custom_vjp(lambda x, y: x * xp.sin(y))
product.defvjp(lambda *xy: (product(*xy), xy), lambda xy, g: (g * xp.sin(xy[1]), g * xy[0] * xp.cos(xy[1])))

RUNAWAYS = {
    "an endless loop": (lambda: ad.jit(endless)(1.0), "ad.scan.*max_operations"),
    "calls that double": (lambda: nest(twice, xp.sin, 40)(1.0), "max_operations"),
    "too deep a nest": (lambda: nest(ad.grad, xp.sin, 100)(1.0), "max_order"),
    "a high order without the planner": (without_the_planner, "Leave the planner on.*max_equations"),
    "a high order of a long chain": (lambda: nest(ad.grad, long_chain, 40)(1.0), "order 40.*ad.scan.*max_equations"),
    "a high mixed order": (lambda: ad.derivative(network(2), *[0, 1] * 30)(ones(2)), "order 60.*max_equations"),
    "many directions": (
        lambda: nest(along_a_new_direction, network(20), 13)(ones(20)),
        "different directions.*ad.taylor",
    ),
    "norms of gradients of norms": (
        lambda: nest(lambda f: lambda x: xp.sum(ad.grad(f)(x) ** 2), network(200), 20)(ones(200)),
        "grows.*max_equations",
    ),
    "reverse over reverse": (
        lambda: nest(lambda f: lambda x: ad.vjp(f, x)[1](x)[0], lambda x: xp.tanh(x * xp.sin(x)), 30)(ones(3)),
        "grows.*max_equations",
    ),
    "a backward rule of two numbers": (
        lambda: nest(ad.grad, lambda x: product(x, xp.exp(product(x, x))), 14)(0.3),
        "grows.*max_equations",
    ),
    "Laplacians of Laplacians": (lambda: nest(ad.laplacian, network(3), 14)(ones(3)), "nested sums.*ad.derivative"),
    "a whole tensor": (lambda: nest(ad.jacfwd, network(4), 12)(ones(4)), "entries.*ad.derivative"),
    "a dense Hessian": (
        lambda: ad.hessian(lambda x: xp.sum(xp.sin(x)) ** 2)(ones(10**5)),
        "GiB.*ad.hvp.*ad.laplacian.*ad.hessian_diagonal",
    ),
}


def test_runaways_are_refused_under_a_memory_cap(sweeping):
    """The sweep is at the default limits, and the sample at a tenth of them."""
    command = [sys.executable, __file__, "1" if sweeping else "10"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.stdout.splitlines() == list(RUNAWAYS), result.stderr


def test_operators_are_counted_across_nested_transforms_and_anew_for_each_call():
    inner = ad.jit(ad.grad(lambda x: chain(x, 10)))
    expected = ad.grad(inner)(inner(0.5)) * ad.grad(inner)(0.5)
    with ad.options(max_operations=100):
        for _ in range(5):
            np.testing.assert_allclose(ad.grad(lambda x: inner(inner(x)))(0.5), expected, rtol=1e-12)
        with pytest.raises(ad.LimitError, match="more than 100 operators"):
            ad.grad(lambda x: inner(inner(inner(inner(x)))))(0.5)
        # Outside a transform nothing accumulates.
        assert chain(0.5, 50) > 0.5


def test_linear_equations_do_not_count_towards_a_high_order():
    f = lambda x: xp.exp(reduce(lambda x, _: 1.001 * x + 0.001, range(300), x) / 8)
    with ad.options(max_equations=50_000):
        found = ad.make_program(nest(ad.grad, f, 12), "planned")(0.0).interpret(0.0)
    np.testing.assert_allclose(found, (1.001**300 / 8) ** 12 * np.exp((1.001**300 - 1) / 8), rtol=1e-11)


if __name__ == "__main__":
    xp.sin(1.0)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    divisor = int(sys.argv[1])
    limits = {name: getattr(current_options(), name) // divisor for name in ("max_operations", "max_equations")}
    for name, (call, pattern) in RUNAWAYS.items():
        try:
            with ad.options(**limits):
                call()
        except ad.LimitError as error:
            print(name if re.search(pattern, str(error)) else error, flush=True)
