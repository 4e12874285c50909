"""Users' rules, against closed forms. Most bodies hide their own derivative, so only the rule can give the answer."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import autodiff as ad
import autodiff.numpy as xp
from autodiff.derivatives.rule import commutes
from tests.support.comparing import assert_same, interpreted, nested

X = np.array([0.3, -0.7, 1.1])
hidden = ad.stop_gradient


@pytest.fixture(autouse=True, params=[True, False], ids=["planned", "plain"])
def either_plan(request):
    with ad.options(planner=request.param):
        yield


def forward(f):
    return lambda x: ad.jvp(f, (x,), (xp.ones_like(x),))[1]


def reverse(f):
    return lambda x: ad.vjp(f, x)[1](xp.ones_like(x))[0]


def with_jvp(function, rule):
    f = ad.custom_jvp(function)
    f.defjvp(lambda primals, tangents: (f(*primals), rule(*primals, *tangents)))
    return f


def with_vjp(function, bwd):
    f = ad.custom_vjp(function)
    f.defvjp(lambda *args: (f(*args), args), lambda args, g: bwd(g, *args))
    return f


def sine_by_jvp():
    sin = with_jvp(lambda x: hidden(xp.sin(x)), lambda x, t: cos(x) * t)
    cos = ad.custom_jvp(lambda x: hidden(xp.cos(x)))
    cos.defjvps(lambda t, _, x: -sin(x) * t)
    return sin


def sine_by_vjp():
    sin = with_vjp(lambda x: hidden(xp.sin(x)), lambda g, x: (g * sin(x + math.pi / 2),))
    return sin


def sine_by_elementwise():
    sin = ad.elementwise(lambda x: hidden(xp.sin(x)), lambda x: sin(x + math.pi / 2))
    return sin


def sine_by_endless_family():
    @partial(ad.custom_jvp, nondiff_argnums=(0,))
    def nth(n, x):
        return hidden(xp.sin(x + n * math.pi / 2))

    nth.defjvp(lambda n, primals, tangents: (nth(n, *primals), nth(n + 1, x=primals[0]) * tangents[0]))
    return partial(nth, 0)


def sine_by_composites():
    sin = ad.composite(lambda x: hidden(xp.sin(x)))
    sin_grad = sin.defgrad(ad.composite(lambda g, x: g * hidden(xp.cos(x))))
    sin_grad.defgrad(ad.composite(lambda gg, g, x: (sin_grad(gg, x), -gg * g * sin(x))))
    return sin


def sine_by_transform_in_rule():
    sin = ad.composite(lambda x: hidden(xp.sin(x)))
    sin.defjvp(lambda primals, tangents: ad.jvp(xp.sin, primals, tangents))
    return sin


def sine_by_root():
    def bisect(f, x):
        halve = lambda s: (s[0] - s[1] * xp.sign(f(s[0])), s[1] / 2)
        return ad.while_loop(lambda s: s[1] > 1e-17, halve, (x, 0.5))[0]

    solve_linear = lambda g, y: y / g(xp.ones_like(y))
    return lambda x: ad.custom_root(lambda y: xp.arcsin(y) - x, xp.zeros_like(x), bisect, solve_linear)


SINES = [
    sine_by_jvp,
    sine_by_vjp,
    sine_by_elementwise,
    sine_by_endless_family,
    sine_by_composites,
    sine_by_transform_in_rule,
    sine_by_root,
]


@pytest.mark.parametrize("make", SINES)
@pytest.mark.parametrize("modes", ["", "f", "r", "fr", "rf", "rrr", "frf"])
def test_every_order_and_mode(make, modes):
    for f in (make(), ad.vmap(make())):
        for mode in modes:
            f = forward(f) if mode == "f" else reverse(f)
        assert_same(interpreted(f, X), np.sin(X + len(modes) * math.pi / 2))


@pytest.mark.parametrize("make", SINES)
def test_in_a_loop_and_by_rows(make):
    def run(sin):
        f = lambda x: xp.sum(ad.fori_loop(0, 2, lambda _, v: sin(v * x[0]), x))
        return interpreted(ad.vmap(ad.hessian(f)), np.array([X, X / 2]))

    assert_same(run(make()), run(xp.sin))


@pytest.mark.parametrize("make", SINES)
def test_inside_jax(make):
    assert_same(jax.jit(jax.grad(jax.grad(make())))(0.3), -np.sin(0.3))


def test_jax_keeps_a_rule_that_was_applied_to_a_tangent():
    f = with_jvp(lambda a, b: xp.round(a) * b, lambda a, b, da, db: da * b + f(a, db))
    assert jax.grad(jax.grad(f, 1))(1.8, 3.0) == 1
    sin = sine_by_composites()
    looped = lambda x: ad.fori_loop(0, 1, lambda _, v: sin(v), x)
    assert_same(jax.vmap(jax.jacfwd(jax.grad(jax.grad(looped))))(X), -np.cos(X))


def test_chains_of_rules_that_differ_far_down_share_no_code():
    def fifth(last):
        f = ad.custom_jvp(lambda n, x: 0 * x + (n == 5) * last, nondiff_argnums=(0,))
        f.defjvp(lambda n, primals, tangents: (f(n, *primals), f(n + 1, *primals) * tangents[0]))
        x = ad.variable(0.3)
        y = f(0, x)
        for _ in range(5):
            y = ad.gradients(y, x)
        return float(y), nested(jax.grad, partial(f, 0), 5)(0.3)

    assert (fifth(2.0), fifth(3.0)) == ((2, 2), (3, 3))


@pytest.mark.parametrize("make", [sine_by_jvp, sine_by_endless_family, sine_by_root])
def test_tracing_again_compiles_nothing_new(make, compilations):
    run = lambda: ad.grad(make())(0.3)
    run()
    compilations.clear()
    run()
    assert not compilations


def test_a_chain_of_rules_is_followed_as_far_as_derivatives_ask():
    x = ad.variable(0.3)
    y = sine_by_endless_family()(x)
    for _ in range(5):
        y = ad.gradients(y, x)
    assert_same(float(y), np.cos(0.3))


def test_rules_that_are_no_derivative_keep_the_written_order():
    f = with_jvp(lambda x, y: x * y, lambda x, y, dx, dy: 2 * y * dx + 5 * x * dy)
    mixed = lambda x, y: (ad.grad(ad.grad(f, 0), 1)(x, y), ad.grad(ad.grad(f, 1), 0)(x, y))
    assert interpreted(mixed, 1.0, 1.0) == (2, 5)


def test_which_rules_commute():
    def commuting(f):
        nodes = ad.make_program(f, "planned")(X)._ir.nodes
        return all(map(commutes, nodes))

    assert all(commuting(make()) for make in (sine_by_jvp, sine_by_elementwise, sine_by_composites, sine_by_root))
    assert not commuting(with_jvp(xp.sin, lambda x, t: x * t[::-1]))


def test_a_rule_that_mixes_rows_is_not_taken_row_by_row():
    f = with_jvp(lambda x: x, lambda x, t: xp.cumsum(t))
    assert_same(interpreted(ad.grad(lambda x: xp.sum(f(x))), X), np.array([3.0, 2, 1]))


def test_a_rule_may_apply_its_function_to_a_tangent():
    f = with_jvp(lambda a, b: xp.round(a) * b, lambda a, b, da, db: da * b + f(a, db))
    for g in (f, lambda a, b: ad.vmap(f)(a[None], b[None])[0]):
        in_b = lambda a, g=g: ad.vjp(partial(g, a), xp.asarray(3.0))[1](1.0)[0]
        assert interpreted(lambda a, in_b=in_b: (in_b(a), reverse(in_b)(a), forward(in_b)(a)), 1.8) == (2, 1, 1)


def test_a_zero_tangent_drops_its_term():
    power = with_jvp(lambda x, y: x**y, lambda x, y, dx, dy: y * x ** (y - 1) * dx + xp.log(x) * x**y * dy)
    assert interpreted(forward(lambda x: power(x, 2.0)), -3.0) == -6


def test_pytrees_integers_and_defaults():
    @ad.custom_vjp
    def pick(tree, at, scale=2.0):
        return {"value": tree["x"][at] * scale, "at": at}

    bwd = lambda at, g: ({"x": xp.zeros(3).at[at].set(7 * g["value"]), "unused": None}, None, None)
    pick.defvjp(lambda tree, at, scale: (pick(tree, at, scale), at), bwd)
    found = interpreted(ad.grad(lambda tree: pick(tree, at=1)["value"]), {"x": X, "unused": (X, X)})
    assert_same(found, {"x": np.array([0, 7.0, 0]), "unused": (0 * X, 0 * X)})


def clipped():
    return with_vjp(lambda x: x, lambda g, _: (xp.clip(g, -1, 1),))


@pytest.mark.parametrize(
    "wrap", [lambda f: f, ad.jit, ad.checkpoint, ad.vmap, lambda f: lambda x: ad.fori_loop(0, 1, lambda _, v: f(v), x)]
)
def test_each_call_clips_its_own_cotangent(wrap):
    clip = wrap(clipped())
    f = lambda x: xp.sum(5 * clip(x) + 5 * clip(x))
    assert_same(interpreted(ad.grad(f), X), np.full(3, 2.0))
    assert_same(jax.grad(ad.jit(f))(X), np.full(3, 2.0))


def test_clipping_under_vmap_is_by_row():
    f = lambda w: xp.sum(ad.vmap(lambda x, w: x * scaled(w, x), (0, None))(np.array([5.0, 0.5]), w))
    scaled = with_vjp(lambda w, x: w, lambda g, w, x: (xp.clip(g, -1, 1), None))
    assert interpreted(ad.grad(f), 1.0) == 1.5


def test_closures_of_functions_and_rules():
    def slope(x, w, scale):
        f = with_jvp(lambda x: hidden(xp.exp(x * X)), lambda x, t: w * scale * np.array([1.0, 1, 1]) * f(x) * t)
        return forward(forward(f))(x)

    for scale in (X, 2 * X):
        assert_same(ad.jacfwd(slope, 1)(0 * X, 3.0, scale), 6 * scale**2)
    assert_same(jax.jit(lambda scale: slope(0 * X, 3.0, scale))(X), 9 * X**2)


def test_equal_programs_only_for_equal_rules():
    def program(factor, deep=1.0):
        g = with_jvp(xp.sin, lambda x, t: deep * f(x) * t)
        f = with_jvp(xp.sin, lambda x, t: factor * g(x) * t)
        return ad.make_program(f, "traced")(X)._ir

    assert program(2.0) == program(2.0)
    assert program(2.0) != program(3.0)
    assert program(2.0) != program(2.0, deep=3.0)
    scaled = lambda c: with_jvp(lambda x: x, lambda x, t: c * t)
    assert interpreted(ad.grad(lambda x: scaled(2.0)(x) + scaled(3.0)(x)), 1.0) == 5


def test_known_values_reach_python_and_scipy():
    ramp = with_jvp(lambda x: x if x > 0 else 0 * x, lambda x, t: 3 * t if x > 0 else 0 * t)
    assert (ad.grad(ramp)(1.0), ad.grad(ramp)(-1.0)) == (3, 0)
    airy = ad.elementwise(lambda x: special.airy(np.asarray(x))[0], lambda x: slope(x))
    slope = ad.elementwise(lambda x: special.airy(np.asarray(x))[1], lambda x: x * airy(x))
    assert_same(nested(ad.grad, airy, 2)(0.5), 0.5 * special.airy(0.5)[0])


def kepler(tangent_solve, roots=ad.custom_root, m=xp, loop=ad.fori_loop):
    def solution(p):
        f = lambda x: x - 0.3 * m.sin(x[::-1] * p) - p**2
        return roots(f, p, lambda f, x: (loop(0, 60, lambda _, x: x - f(x), x), 60.0), tangent_solve, has_aux=True)[0]

    return solution


def test_vector_root_agrees_with_jax():
    theirs = kepler(lambda g, y: jnp.linalg.solve(jax.jacobian(g)(y), y), jax.lax.custom_root, jnp, jax.lax.fori_loop)
    expected = jax.jit(jax.jacfwd(jax.jacfwd(theirs)))(X)
    direct = kepler(lambda g, y: xp.linalg.solve(ad.jacobian(g)(y), y))
    assert_same(interpreted(ad.jacrev(ad.jacrev(direct)), X), expected)

    def richardson(g, y):
        return ad.while_loop(lambda v: xp.max(abs(g(v) - y)) > 1e-14, lambda v: v - g(v) + y, 0 * y)

    assert_same(interpreted(ad.jacfwd(ad.jacfwd(kepler(richardson))), X), expected)
    with pytest.raises(ValueError, match="tangent_solve that is linear"):
        ad.vjp(kepler(richardson), X)[1](X)


def self_differentiating(x):
    f = with_jvp(xp.sin, lambda x, t: ad.jvp(f, (x,), (t,))[1])
    return f(x)


def with_transpose(function):
    f = ad.composite(function)
    f.deftranspose(lambda g: g)
    return f


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (with_jvp(xp.sin, lambda x, t: t * t), TypeError, "multiplies them"),
        (with_jvp(xp.sin, lambda x, t: t + x), TypeError, "adds a term"),
        (with_jvp(xp.sin, lambda x, t: xp.cos(x)), TypeError, "does not depend"),
        (with_jvp(xp.sin, lambda x, t: x / t), TypeError, "divides by"),
        (with_jvp(xp.sin, lambda x, t: xp.where(t > 0, t, 0)), TypeError, "must be linear"),
        (with_jvp(xp.sin, lambda x, t: ad.fori_loop(0, 2, lambda _, v: v * t, t)), TypeError, "must be linear"),
        (with_jvp(xp.sin, lambda x, t: t[:2]), ValueError, "shape and dtype"),
        (with_jvp(xp.sin, lambda x, t: (t, t)), TypeError, "structure"),
        (with_jvp(xp.sin, lambda x, t: np.asarray(x) * t), ad.UnknownValueError, "not known|would lose"),
        (with_vjp(xp.sin, lambda g, x: g), TypeError, "one cotangent for each"),
        (with_vjp(xp.sin, lambda g, x: (g[0],)), ValueError, "shape and dtype"),
        (ad.custom_jvp(xp.sin), TypeError, "no rule yet"),
        (ad.custom_vjp(xp.sin), TypeError, "no rule yet"),
        (lambda x: with_jvp(lambda y: x * y, lambda y, t: x * t)(x), TypeError, "closes over"),
        (lambda x: with_vjp(lambda y: x * y, lambda g, y: (x * g,))(x), TypeError, "closes over"),
        (self_differentiating, RecursionError, "has no end"),
        (with_transpose(xp.sin), TypeError, "must be linear in its arguments"),
        (ad.elementwise(xp.sum, xp.cos), ValueError, "keep the shape"),
        (lambda x: ad.custom_root(xp.sum, x, lambda f, x: x, lambda g, y: y), TypeError, "f returned"),
    ],
)
@pytest.mark.parametrize("mode", [forward, reverse])
def test_faulty_rules_fail_loudly(f, error, message, mode):
    with pytest.raises(error, match=message):
        mode(f)(X)


def test_a_faulty_rule_is_harmless_until_it_is_needed():
    f = with_jvp(xp.sin, lambda x, t: t[:2])
    assert_same(interpreted(ad.grad(lambda w: xp.sum(w * f(X))), X), np.sin(X))


def test_forward_mode_refuses_a_backward_rule_that_is_not_linear():
    with pytest.raises(TypeError, match="forward mode cannot pass"):
        forward(clipped())(X)
