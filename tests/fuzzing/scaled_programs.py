"""Sums and products near the ends of a type's range, about large offsets, and at signed zeros.

As written they stay in range and cancel nothing, so that only a reordering can spoil them.
"""

import numpy as np

from tests.fuzzing.writer import Writer


def _axis(w, x):
    axis = w.random.randrange(x.ndim)
    return axis, x.shape[:axis] + x.shape[axis + 1 :]


def _summed(w, x):
    if not x.ndim:
        return x
    axis, shape = _axis(w, x)
    name = w.pick("sum", "sum", "sum", "mean", "max")
    w.exponent += np.log10(x.shape[axis]) * (name == "sum")
    return w.let(f"xp.{name}({x}, {axis})", shape)


def _rescaled(w, x):
    """Moves the size of the entries, whose logarithm `w.exponent` follows, to somewhere else in the range."""
    top = w.top
    target = w.pick(0, top - 1, top - 2, top - 4, top // 2 - 1, -top // 2)
    power = int(np.clip(target - w.exponent, 4 - top, top - 4))
    w.exponent += power
    sign = w.pick(1, -1)
    shape = w.pick((), (), x.shape[-1:], x.shape[:1] + (1,) * (x.ndim - 1))
    factor = w.pick(f"1e{sign * power}", w.known(10.0 ** (sign * power) * (1 + w.uniform(*shape) / 4)))
    return w.let(f"{x} / {factor}" if sign < 0 else w.pick(f"{x} * {factor}", f"{factor} * {x}"), x.shape)


def _multiplied(w, x):
    if not x.ndim:
        return x
    width = w.pick(1, 3)
    return w.let(f"{x} @ {w.known((1.5 + w.uniform(x.shape[-1], width)) / x.shape[-1])}", (*x.shape[:-1], width))


def _squared(w, x):
    if abs(w.exponent) > w.top / 2 - 1:
        return _rescaled(w, x)
    w.exponent *= 2
    return w.let(w.pick("{0}**2", "{0} * {0}").format(x), x.shape)


def _shifted(w, x):
    return w.let(f"{x} + {w.known(10.0 ** min(w.exponent, w.top - 1) * np.asarray(0.7))}", x.shape)


def _large_scales(w, shape):
    w.exponent = w.pick(0, w.top - 2, w.top - 3, w.top // 2 - 1, -w.top // 2)
    x = w.argument("x", 10.0**w.exponent * (1.5 + w.uniform(*shape)))
    with w.defining("f", x):
        x = w.chain(x, [_summed, _summed, _rescaled, _rescaled, _multiplied, _squared, _shifted], w.pick(2, 3, 4, 5))
        x = w.chain(x, [_summed], w.pick(0, 1))
        w.write(f"return {x}")


def _about_an_offset(w, x):
    axis, shape = _axis(w, x)
    # A long mean is many roundings off in one order of summing, and few in another.
    is_short = x.shape[axis] <= 16
    name = w.pick("max", *["mean"] * 2 * is_short)
    if is_short and w.chance(0.15):
        # The mean within `var` has no line of its own, so the error that it may have is put in the operand.
        return w.let(f"xp.var({w.let(x, x.shape)}, {axis})", shape)
    centre = "c" if w.chance(0.6) else w.let(f"xp.{name}({x}, {axis}, keepdims=True)", ())
    moved = w.pick(f"({x} - {centre})", f"({x} - {centre})", f"({centre} - {x})")
    forms = ["xp.sum({d}**2, {axis})", "xp.mean({d} * {d}, {axis})", "xp.sum({d}, {axis})", "xp.sum(0.3 * {d}, {axis})"]
    forms += ["xp.sum(xp.exp({d} / 4), {axis})", "xp.logsumexp({x}, {axis})"]
    forms += ["xp.sum({x}, {axis})", "xp.mean({x}, {axis})", "xp.sum({d} * {k}, {axis})"]
    forms += ["xp.tensordot({d}, {v}, ({axis}, 0))"]
    k, v = w.known(w.uniform(x.shape[-1])), w.known(w.uniform(x.shape[axis]))
    return w.let(w.pick(*forms).format(x=x, d=moved, axis=axis, k=k, v=v), shape)


def _large_offsets(w, shape):
    offset = w.pick(0.5, 0.05, 0.001) / np.finfo(w.dtype).eps
    x = w.argument("x", offset + 4 * w.uniform(*shape))
    w.argument("c", offset + w.uniform(*[w.pick(1, size) if size < 99 else 1 for size in shape]))
    with w.defining("f", "x", "c"):
        w.write(f"return {', '.join(str(_about_an_offset(w, x)) for _ in range(w.pick(2, 3, 4)))}")


def _edge_values(w, shape):
    """The sign of a zero and a cast out of range, in data that is known while compiling or is not."""
    edges = w.numbers.choice([0.0, -0.0, 0.0, -0.0, 1.0, -2.5, 1e20, -1e20, np.inf], shape[-1:])
    x = w.argument("x", edges)
    forms = ["0.0 - {}", "{} + 0.0", "{} - 0.0", "-{}", "{} * 1.0", "{} * -1.0", "{} / 1.0", "0.0 * {}", "{0} - {0}"]
    forms += ["-(1.0 - {})", "{} + xp.zeros_like(x)", "x - {}", "-x + {}", "{} * x"]
    with w.defining("f", x):
        y = x if w.chance(0.6) else w.let(f"xp.asarray({w.known(w.numbers.permutation(edges))})", x.shape)
        # One line, since these values are exact.
        for _ in range(w.pick(1, 2, 3)):
            y = f"({w.pick(*forms).format(y)})"
        readers = ["xp.arctan2({}, -1.0)", "xp.tanh(1 / {})", "{}.astype('int32').astype(x.dtype)"]
        w.write(f"return {w.pick(*readers).format(y)}")


def draw_scaled(seed):
    w = Writer(seed)
    w.compute_in(w.pick(np.float32, np.float32, np.float32, np.float64))
    w.top, w.source.unit = int(np.log10(np.finfo(w.dtype).max)), 0.0
    shape = w.pick((16,), (1, 16), (40, 3), (500, 8), (6, 5, 4), (200, 2, 4))
    write = w.pick(*[_large_scales] * 3, *[_large_offsets] * 2, _edge_values)
    write(w, shape)
    w.source.is_extreme, w.source.budgets = write is not _large_offsets, (np.prod(shape).item(), 2**20)
    derivatives = ["lambda x: ad.jvp(f, (x,), (x,))", "ad.value_and_grad(lambda x: xp.sum(f(x)))"]
    w.write(f"program = {w.pick('f', 'f', 'f', *derivatives * (write is _large_scales))}")
    return w.source
