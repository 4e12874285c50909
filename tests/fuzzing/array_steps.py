"""Steps that apply operators: any that has a record, and more often those that the compiler rewrites."""

import numpy as np

from tests.fuzzing import operators
from tests.fuzzing.writer import broadcast

# How far a value may move the argument of a recorded call, which keeps it in the operator's domain.
NUDGE = 0.04


def recorded(w, x):
    name = w.pick(*operators.BY_NAME)
    label = w.name(name.replace(".", "_") + "_")
    if (ranges := operators.ranges_if_broadcasting(name)) and w.chance(0.8):
        w.source.operators[label] = operators.Use(operators.BY_NAME[name], operators.drawn_calls(name)[0])
        operands = [x, *[w.like(x.shape[w.pick(0, 0, 1) :]) for _ in ranges[1:]]]
        texts = [_within(w, y, *bounds) for y, bounds in zip(operands, ranges)]
        return w.let(f"{label}({', '.join(texts)})[0]", x.shape)
    use, shapes = w.pick(*operators.uses(name))
    w.source.operators[label] = use
    moved = [at for at, array in enumerate(use.call.arrays) if array.dtype in (np.float64, np.complex128)]
    # The order of a sorted argument, say, survives a nudge only if it has no ties.
    moved = [at for at in moved if np.unique(use.call.arrays[at]).size == use.call.arrays[at].size]
    texts = [str(w.known(array)) for array in use.call.arrays]
    for at in moved:
        if at == moved[0] or w.chance(0.7):
            source = w.fit(x if at == moved[0] else w.any_value(), use.call.arrays[at].shape)
            texts[at] += f" + {NUDGE} * xp.sin({source} / {NUDGE**0.5})" + " * (0.6 + 0.8j)" * np.iscomplexobj(
                use.call.arrays[at]
            )
    which = w.random.randrange(len(shapes))
    y = w.let(f"{label}({', '.join(texts)})[{which}]", shapes[which])
    return y if moved and y.size and w.chance(0.6) else w.let(f"{x} * xp.cos({w.fit(y, x.shape)})", x.shape)


def _within(w, x, low, high):
    if low < -1.3 and high > 1.3 and w.chance(0.7):
        return str(x)
    return f"{(low + high) / 2:.3f} + {(high - low) / 2.1:.3f} * xp.sin({x} + {w.random.random():.3f})"


def smooth(w, x):
    forms = ["xp.tanh({})", "xp.tanh({})", "xp.sin({})", "xp.cos({})", "xp.exp(-{}**2)", "xp.sqrt(1 + {}**2)"]
    forms += ["{}**2", "{}**3 / 4", "-{}", "0.5 * {}", "{} + 1", "1 / (2 + {}**2)", "xp.log(2 + xp.sin({}))"]
    return w.let(w.pick(*forms).format(x), x.shape)


def combined(w, x):
    y = w.beside(x) if w.chance(0.8) else w.constant(x.shape[w.pick(0, 1) :])
    forms = ["{x} * {y}", "{y} * {x}", "{x} + {y}", "{y} - {x}", "2 * {x} - 0.5 * {y}", "{x} / (2 + {y}**2)"]
    forms += ["xp.sin({x}) * {y} + {x}", "xp.where({y} > 0.123, {x}, {y} * {x})", "xp.maximum({x}, {y} + 0.123)"]
    forms += ["{x} * ad.stop_gradient({y})", "xp.where({x} > 0.123, xp.log({x}**2 + 0.5), {y})"]
    return w.let(w.pick(*forms).format(x=x, y=y), broadcast(x.shape, y.shape))


def guarded(w, x):
    """The discarded branch is NaN, which must reach no derivative."""
    kept = w.let(f"{x} > 0.123", x.shape)
    unsafe = f"xp.{w.pick('sqrt', 'log')}(only_where({kept}, {x})) * {w.like(x.shape)}"
    return w.let(f"xp.where({kept}, {unsafe}, {w.pick(x, w.like(x.shape), '0.5')})", x.shape)


def with_custom_rule(w, x):
    """The rule is not the true derivative, so ignoring it at any order shows."""
    f, other, w.source.has_false_rule = w.name("f"), w.like(x.shape), True
    w.write(f"{f} = ad.custom_jvp(lambda a, b: xp.sin(a) * b)")
    slope = w.pick("xp.cos(p[0] * p[1])", f"{f}(*p)")
    w.write(f"{f}.defjvp(lambda p, t: ({f}(*p), {slope} * t[0] + p[0] ** 2 * t[1]))")
    return w.let(f"{f}({x}, {other})", x.shape)


def with_backward_rule(w, x):
    """Again not the true derivative. Such a rule pins reverse mode, which a `while_loop` does not have."""
    if w.pinned == "forward":
        return with_custom_rule(w, x)
    w.pinned, w.source.has_false_rule = "reverse", True
    slope = w.pick("xp.cos(a * b)", "xp.sin(a) + b")
    f = f"with_vjp(lambda a, b: xp.sin(a) * b, lambda a, b: ({slope}, a**2))"
    return w.let(f"{f}(xp.asarray({x}), xp.asarray({w.like(x.shape)}))", x.shape)


def root(w, x):
    """The solution of z + c sin z = x, by Newton's method."""
    c, target = w.let(f"0.3 * xp.sin({w.like(x.shape)})", x.shape), w.let(f"2 * xp.sin({x})", x.shape)
    solve = f"lambda f, z: ad.fori_loop(0, 6, lambda _, z: z - f(z) / (1 + {c} * xp.cos(z)), z)"
    divide = "lambda g, y: y / g(xp.ones_like(y))"
    return w.let(f"ad.custom_root(lambda z: z + {c} * xp.sin(z) - {target}, {target}, {solve}, {divide})", x.shape)


def at_kinks(w, x):
    """Values on a coarse grid with a slope of one, so that zeros and ties are exact in every way of running."""
    w.source.has_false_rule = True
    a, b = (w.let(f"on_grid(xp.sin({y} + 0.1))", x.shape) for y in (x, w.like(x.shape)))
    forms = ["xp.abs({a})", "xp.maximum({a}, {b})", "xp.minimum({a}, 0.0)", "xp.where({a} >= {b}, {a}, 2 * {b})"]
    forms += ["xp.max(xp.stack([{a}, {b}, {a}]), 0)", *["{b} * xp.min({a})"] * bool(x.size)]
    return w.let(f"xp.sin({w.pick(*forms).format(a=a, b=b)} + {x})", x.shape)


def in_float32(w, x):
    w.source.precision = np.float32
    a, b = (w.let(f"xp.asarray({y}).astype(float32)", x.shape) for y in (x, w.like(x.shape)))
    forms = ["xp.tanh({a}) * {b}", "xp.sin({a}) * {x}", "{a} / (2 + {b}**2)", "xp.sum({a} * {b}) * xp.cos({a})"]
    forms += ["ad.grad(lambda z: xp.sum(xp.sin(z * {x})))({a})"] * bool(w.order and w.pinned != "forward")
    return w.let(f"({w.pick(*forms).format(a=a, b=b, x=x)}).astype('float64')", x.shape)


def layer(w, x):
    x = x if x.ndim else w.fit(x, (2,))
    shape = (x.shape[-1], w.pick(1, 2, 3, 4))
    matrices = [y for y in w.scope if y.ndim == 2 and y.shape[0] == shape[0] and y.shape[1] < 9]
    weights = w.pick(*matrices) if matrices and w.chance(0.7) else w.direction(shape)
    return w.let(w.pick("xp.tanh({} @ {})", "{} @ {}").format(x, weights), x.shape[:-1] + weights.shape[1:])


def reduced(w, x):
    axes = tuple(axis for axis in range(x.ndim) if w.chance(0.6))
    function, keep = w.pick("sum", "sum", "mean", "max", "min") if x.size else "sum", w.chance(0.5)
    y = w.let(
        f"xp.{function}({x}, {axes}, keepdims={keep})", np.sum(np.empty(x.shape, bool), axes, keepdims=keep).shape
    )
    return w.let(f"{x} {w.pick(*'-*')} {y}", x.shape) if keep and w.chance(0.6) else y


def reduced_twice(w, x):
    """A reduction of a reduction, or one about a centre that another found: the shapes that are fused."""
    if not x.size:
        return reduced(w, x)
    if w.chance(0.4):
        inner = reduced(w, x)
        return reduced(w, w.let(w.pick("{}", "-2 * {}", "{} / 3").format(inner), inner.shape))
    axes = tuple(axis for axis in range(x.ndim) if w.chance(0.6))
    first, summand = w.pick(("mean", "({})**2"), ("sum", "({})**2"), ("max", "xp.exp({})"))
    shape = np.sum(np.zeros(x.shape), axes, keepdims=True).shape
    centre = w.let(f"xp.{first}({x}, {axes}, keepdims=True)", shape)
    shift = w.pick(centre, centre, f"xp.sin({centre})", w.like(()), f"xp.sum({centre})")
    return w.let(f"xp.sum({summand.format(f'{x} - {shift}')}, {axes}, keepdims=True) + {centre}", shape)


def rearranged(w, x):
    forms = ["{x}[None]", "{x}[..., None]", "{x}.ravel()", "xp.stack([{x}, {y}], -1)", "xp.stack([{y}, {x}, {x}])"]
    if x.ndim and x.size:
        axis, last = w.random.randrange(x.ndim), w.random.randrange(x.shape[-1])
        forms += [f"xp.transpose({{x}}, {w.random.sample(range(x.ndim), x.ndim)})", f"xp.flip({{x}}, {axis})"]
        forms += [f"{{x}}[..., {last}]", f"{{x}}[..., {last}:{last + 1}]", "{x}[-1]", "{x}[1:]", "{x}[::2]"][
            : 3 + 2 * (x.shape[0] > 1)
        ]
        forms += [f"xp.concatenate([{{x}}, {{y}}], {axis})", f"xp.cumsum({{x}}, {axis})", f"xp.roll({{x}}, 1, {axis})"]
    if x.ndim > 1:
        forms += ["xp.trace({x}, 0, -2, -1)", "xp.diagonal({x}, 0, 0, -1)", "{x} @ xp.swapaxes({y}, -1, -2)"]
    form = w.pick(*forms)
    shape = np.shape(eval(form.format(x="x", y="x"), {"xp": np, "x": np.zeros(x.shape)}))
    return w.let(form.format(x=x, y=w.like(x.shape) if "{y}" in form else None), shape)


def updated(w, x):
    if not x.ndim or not x.size:
        return smooth(w, x)
    index = w.pick("0", f"({w.like(())} > 0.123).astype(int) * {x.shape[0] - 1}")
    return w.let(f"xp.asarray({x}).at[{index}].{w.pick('set', 'add')}({w.like(x.shape[1:])})", x.shape)


_COMMON = [*[recorded] * 6, *[smooth] * 3, *[combined] * 5, *[layer] * 3, *[reduced, rearranged] * 2]
ARRAY_STEPS = [
    *_COMMON,
    updated,
    guarded,
    reduced_twice,
    with_custom_rule,
    with_backward_rule,
    root,
    at_kinks,
    in_float32,
]
