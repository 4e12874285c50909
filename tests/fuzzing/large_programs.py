"""Programs over many rows, in one precision. Only large sums and products meet XLA's library kernels."""

import numpy as np

from tests.fuzzing.array_steps import smooth
from tests.fuzzing.writer import Value, Writer

MOST_ENTRIES = 1_100_000


def _bounded(w, x):
    return w.let(f"xp.tanh({x})", x.shape) if w.chance(0.5) else x


def _weights(w, shape):
    weights = w.known(w.numbers.uniform(-1, 1, shape).astype(w.source.arguments["x"].dtype))
    return f"({weights} * p[{w.random.randrange(3)}])" if w.chance(0.5) else weights


def _layer(w, x):
    x = x if x.ndim else w.let(f"{x}[None]", (1,))
    width = w.pick(1, 2, 3, 8, 32)
    y = w.let(f"{x} @ {_weights(w, (x.shape[-1], width))} / {x.shape[-1] ** 0.5:.1f}", (*x.shape[:-1], width))
    return _bounded(w, y)


def _reduced(w, x, last=False):
    axes = (x.ndim - 1,) if last else tuple(axis for axis in range(x.ndim) if w.chance(0.4))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    form = w.pick("xp.mean({x}, ", "xp.mean({x}**2, ", "xp.mean({x} * {y}, ", "xp.mean({x} * {y}, ", "xp.max({x}, ")
    y = w.let(form.format(x=x, y=_partner(w, x)) + f"{axes}, keepdims=True)", shape)
    if w.chance(0.5):
        return w.let(f"xp.squeeze({y}, {axes})", [size for axis, size in enumerate(shape) if axis not in axes])
    y = _layer(w, y) if x.ndim and x.ndim - 1 not in axes and w.chance(0.5) else y
    x = x if x.shape[-1:] == y.shape[-1:] or y.shape[-1:] == (1,) else w.let(f"{x}[..., :1]", (*x.shape[:-1], 1))
    return w.let(f"{x} {w.pick(*'+-*')} {y}", np.broadcast_shapes(x.shape, y.shape))


def _norm_of_layer(w, x):
    return _reduced(w, _layer(w, x), last=True)


def _partner(w, x):
    """Something that broadcasts to `x`."""
    same = [y for y in w.scope if y.shape == x.shape]
    return w.pick(*same, _weights(w, [size if size < 99 and w.chance(0.6) else 1 for size in x.shape]))


def _combined(w, x):
    return w.let(f"{x} {w.pick(*'+-**')} {_partner(w, x)}", x.shape)


def _pairs(w, x):
    axis = w.random.randrange(max(x.ndim, 1))
    if not x.ndim or x.shape[axis] > 32:
        return _combined(w, x)
    text = f"xp.expand_dims({x}, {axis}) {w.pick(*'-*')} xp.expand_dims({x}, {axis + 1})"
    return w.let(text, x.shape[: axis + 1] + x.shape[axis:])


def _turned(w, x):
    order = w.random.sample(range(x.ndim), x.ndim)
    return w.let(f"xp.transpose({x}, {order})", [x.shape[axis] for axis in order])


def _steps(w, x):
    for _ in range(w.pick(1, 2, 3, 4, 6)):
        y = w.pick(
            _layer, _layer, _reduced, _reduced, _norm_of_layer, _norm_of_layer, _combined, _pairs, _turned, smooth
        )(w, x)
        x = y if y.size * w.rows_around <= MOST_ENTRIES else x
        w.scope.append(x)
    return x


def draw_large(seed):
    w = Writer(seed)
    row = w.pick((3,), (8,), (32,), (8, 3), (4, 4), (2, 1, 3), (8, 32), (2, 2, 1, 2, 2, 2))
    # One row more than a power of two leaves a kernel's last tile almost empty.
    rows = w.pick(*[n for n in (256, 1000, 1025, 4097, 16385, 32769) if n * np.prod(row) <= MOST_ENTRIES // 8])
    dtype = w.pick(np.float32, np.float64)
    w.source.is_large, w.source.precision = True, dtype
    w.source.arguments = {"x": w.numbers.uniform(-1, 1, (rows, *row)), "p": w.numbers.uniform(0.5, 1, 3)}
    w.source.arguments = {name: x.astype(dtype) for name, x in w.source.arguments.items()}
    w.rows_around = w.pick(1, rows, rows)
    w.write("def f(x, p):")
    w.indent, w.scope = 1, [Value("x", row if w.rows_around > 1 else (rows, *row))]
    w.write(f"return {_steps(w, w.scope[0])}")
    w.indent = 0
    total = "lambda x, p: xp.sum(xp.sin(f(x, p)))"
    g = w.pick("f", "f", f"ad.grad({total})", f"lambda x, p: ad.jvp(lambda x: ad.grad({total})(x, p), (x,), (x,))[1]")
    g = f"ad.vmap({g}, (0, None))" if w.rows_around > 1 else g
    w.write(w.pick(f"program = {g}", f"program = ad.value_and_grad(lambda x, p: xp.mean(({g})(x, p) ** 2), 1)"))
    return w.source
