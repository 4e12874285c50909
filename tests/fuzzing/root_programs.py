"""Roots with loops, branches and other roots in the function, the solver and the tangent solve.

Each is the fixed point of a strong contraction, so that its twin can differentiate the iteration itself.
"""

from tests.fuzzing.writer import Value, Writer

_SOLVES = [
    "lambda f, z: ad.fori_loop(0, 10, lambda _, z: z - f(z), z)",
    "lambda f, z: ad.while_loop(lambda z: xp.max(xp.abs(f(z))) > 1e-14, lambda z: z - f(z), z)",
    "lambda f, z: ad.scan(lambda z, _: (z - f(z), None), z, length=10)[0]",
]
_DIVIDE = "y / g(xp.ones_like(y))"
_TANGENT_SOLVES = [
    f"lambda g, y: {_DIVIDE}",
    f"lambda g, y: ad.cond(xp.sum(g(xp.ones_like(y))) > 0, lambda y: {_DIVIDE}, lambda y: -y, y)",
    "lambda g, y: ad.fori_loop(0, 10, lambda _, u: u + y - g(u), y)",
    "lambda g, y: ad.scan(lambda u, _: (u - g(u) + y, None), xp.zeros_like(y), length=11)[0]",
]


def _gentle(w, x):
    """Entry by entry, with a slope of at most about one."""
    forms = ["xp.sin({x} + {y})", "xp.tanh({x} * xp.sin({y}))", "xp.cos({x}) * xp.tanh({y})", "({x} + {y}) / 2"]
    return w.let(w.pick(*forms).format(x=x, y=w.any_value()), x.shape)


def _controlled(w, x):
    f, a = w.name("f"), Value(w.name("a"), x.shape)
    with w.defining(f, a):
        w.write(f"return {_gentle(w, a)}")
    forms = ["ad.fori_loop(0, 2, lambda _, a: {f}(a), {x})", "ad.cond(xp.sum(p) > 0, {f}, xp.sin, {x})"]
    forms += ["ad.cond(xp.sum(p) > 0, xp.tanh, {f}, {x})", "ad.scan(lambda a, _: ({f}(a), a), {x}, length=2)[1][1]"]
    return w.let(w.pick(*forms).format(f=f, x=x), x.shape)


def _root(w, x):
    f, z = w.name("f"), Value(w.name("z"), x.shape)
    with w.defining(f, z):
        w.scope.append(x)
        y = w.chain(z, [_gentle, _controlled], w.pick(1, 1, 2))
        if w.depth:
            w.depth -= 1
            y = _root(w, y)
        w.write(f"return {z} - xp.sin({x}) - 0.03 * xp.sin({y})")
    return w.let(f"fixed_point({f}, xp.zeros({x.shape}), {w.pick(*_SOLVES)}, {w.pick(*_TANGENT_SOLVES)})", x.shape)


def draw_roots(seed):
    w = Writer(seed)
    w.depth = w.chance(0.1)
    order = 1 if w.depth else w.pick(1, 2, 2, 2)
    p = w.argument("p", w.uniform(*w.pick((), (), (2,))))
    with w.defining("f", p):
        w.scope = [p]
        y = w.chain(_root(w, w.chain(p, [_gentle], w.pick(0, 1))), [_gentle], w.pick(0, 1))
        w.write(f"return xp.sum({y})")
    g = "f"
    for _ in range(order):
        forms = ["ad.grad({})", "ad.jacfwd({})", "lambda p: ad.jvp({}, (p,), (xp.cos(p),))[1]"]
        g = f"lambda p: xp.sum(({w.pick(*forms).format(g)})(p))"
    forms = [g, g, f"lambda p: ad.vmap({g})(xp.stack([p, -p]))", *["ad.hessian(f)"] * (order == 2)]
    w.write(f"program = {w.pick(*forms)}")
    return w.source
