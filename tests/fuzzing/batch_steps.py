"""Steps on a batch of shape `(rows, width)`. The weights `w` and `b` are in scope, and each layer takes a corner."""

import numpy as np

from tests.fuzzing.writer import Value


def declare_weights(w, width):
    w.width = width
    w.argument("w", w.uniform(width, width) * (2 / width) ** 0.5)
    w.argument("b", w.uniform(width))


def _matrix(w, rows, columns):
    return w.pick(
        *[f"w[:{rows}, :{columns}]"] * 3, f"w[-{columns}:, -{rows}:].T", w.known(w.uniform(rows, columns) / 2)
    )


def _alike(w, x):
    return w.pick(x, *[y for y in w.scope if y.shape == x.shape])


def activated(w, x):
    forms = ["xp.tanh({})", "xp.tanh({})", "xp.sin({})", "xp.sigmoid({})", "xp.softplus({})", "xp.exp({} / 4)"]
    return w.let(w.pick(*forms, "xp.arctan({})", "-{}", "{} / 3", "xp.sqrt(1 + {}**2)").format(x), x.shape)


def dense(w, x):
    width = w.pick(1, 2, 3, w.width, w.width)
    forms = ["{} @ {}", "{} @ {}", "xp.dot({}, {})", "xp.einsum('...i,ij->...j', {}, {})"]
    forms += ["xp.sum({}[..., None] * {}, -2)"]
    product = w.pick(*forms).format(x, _matrix(w, x.shape[-1], width))
    y = w.let(product + w.pick("", f" + b[:{width}]"), (*x.shape[:-1], width))
    return w.let(f"xp.tanh({y})", y.shape) if w.chance(0.6) else y


def mixed(w, x):
    other = w.pick(_alike(w, x), f"b[:{x.shape[-1]}]", "b[0]")
    return w.let(w.pick("{} + {}", "{} * {}", "{} - 0.5 * {}", "{} / (2 + {}**2)").format(x, other), x.shape)


def within_rows(w, x):
    forms = ["{x} + xp.mean({x}, -1, keepdims=True)", "xp.softmax({x}, -1) + {x}", "xp.cumsum({x}, -1) / 2"]
    forms += ["{x} / xp.sqrt(1 + xp.sum({x}**2, -1, keepdims=True))", "{x} * xp.logsumexp({x}, -1, keepdims=True) / 2"]
    forms += ["xp.flip({x}, -1)", "{x} * xp.prod(xp.cos({x}), -1, keepdims=True)"]
    forms += ["xp.asarray({x}).at[..., 0].multiply(b[1])"]
    return w.let(w.pick(*forms).format(x=x), x.shape)


def _function_of(w, shape, steps, keeps_shape=True):
    name, x = w.name("f"), Value(w.name("a"), shape)
    with w.defining(name, x):
        y = w.chain(x, steps, w.pick(1, 2))
        if keeps_shape and y.shape != shape:
            y = w.let(f"{y} @ {_matrix(w, y.shape[-1], shape[-1])}", shape)
        w.write(f"return xp.tanh({y})")
    return name, y


def looped(w, x):
    """A loop that carries the whole batch, or one that takes a row at each step."""
    if x.ndim == 2 and x.shape[0] < 10 and w.chance(0.4):
        f, y = _function_of(w, x.shape[1:], PLAIN_STEPS, keeps_shape=False)
        return w.let(f"ad.scan(lambda c, row: (c * 0.9, c * {f}(row)), b[0], {x})[1]", x.shape[:1] + y.shape)
    f, _ = _function_of(w, x.shape, PLAIN_STEPS)
    forms = ["ad.fori_loop(0, 2, lambda _, c: {f}(c), {x})", "ad.scan(lambda c, t: ({f}(c) * t, c), {x}, b[:2])[0]"]
    forms += ["ad.scan(lambda c, t: ({f}(c + t * {x}),) * 2, xp.zeros_like({x}), b[:3])[1].mean(0)"]
    return w.let(w.pick(*forms).format(f=f, x=x), x.shape)


def wrapped(w, x):
    f, _ = _function_of(w, x.shape, PLAIN_STEPS)
    forms = ["ad.jit({f})({x})", "ad.checkpoint({f})({x})", "ad.cond(b[0] > 0, {f}, xp.sin, {x})"]
    return w.let(w.pick(*forms).format(f=f, x=x), x.shape)


def derivatives_of(w, f, width, coefficient):
    """A weighted sum of the derivatives of a scalar function at `z`, as in a differential equation."""
    axis = lambda: w.random.randrange(width)

    def term():
        at = axis()
        forms = [f"ad.grad({f})(z)[{at}]", *[f"ad.hessian({f})(z)[{at}, {w.pick(at, axis())}]"] * 2]
        return w.pick(*forms, f"ad.laplacian({f})(z)", f"ad.derivative({f}, {at}, {at})(z)")

    return " + ".join(f"{coefficient()} * {term()}" for _ in range(w.pick(1, 2, 2, 3)))


def differentiated(w, x):
    if not w.order or x.ndim != 2:
        return dense(w, x)
    w.order, width = 0, min(x.shape[-1], 3)
    f, _ = _function_of(w, (width,), [dense, dense, activated], keeps_shape=False)
    total = derivatives_of(w, f"lambda z: {f}(z)[0]", width, lambda: w.pick("1", "-0.5", "z[0]", "b[1]"))
    return w.let(f"ad.vmap(lambda z: {total})({x}[:, :{width}])[:, None] + {x}[:, :1]", (x.shape[0], 1))


def against_an_extreme(w, x):
    """The comparison is on one line with the reduction, so that no error is imagined between them."""
    name, axes = w.pick("max", "min"), w.pick("0", "0", "None")
    extreme, other = f"xp.{name}({x}, {axes})", _alike(w, x)
    reaches = w.pick("==", ">=" if name == "max" else "<=")
    forms = [f"{x} - {extreme}", f"{other} * {extreme}", f"{x} / (1 + xp.max(xp.abs({x}), {axes}))"]
    forms += [f"xp.where({x} {reaches} {extreme}, {np.sqrt(x.shape[0]):.0f} * {other}, {x})"]
    forms += [f"{x} + xp.sum(({x} {reaches} {extreme}) * {other}, {axes})", f"{x} + {other}[xp.arg{name}({x}[:, 0])]"]
    forms += [f"xp.where({x} != {extreme}, {x}, 9.0)", f"xp.maximum({x}, 0.5 * {extreme})"]
    return w.let(w.pick(*forms), x.shape)


def against_a_statistic(w, x):
    forms = ["{x} - 0.5 * xp.mean({x}, 0)", "{x} / xp.sqrt(xp.var({x}, 0) + 0.5)", "xp.softmax({x}, 0) * {rows}"]
    forms += ["{x} + xp.logsumexp({x}, 0) / 8", "{x} * xp.mean({x} * {y})", "{x} @ ({x}.T @ {y} / {rows}) / 2"]
    return w.let(w.pick(*forms).format(x=x, y=_alike(w, x), rows=x.shape[0]), x.shape)


PLAIN_STEPS = [dense, dense, activated, mixed, within_rows]
# None of these lets one row reach another.
ROW_STEPS = [*PLAIN_STEPS * 2, looped, looped, wrapped, differentiated]
