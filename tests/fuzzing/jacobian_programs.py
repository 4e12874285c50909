"""Whole Jacobians of Jacobians of a tensor field, contracted by `einsum`, as in differential geometry."""

from tests.fuzzing.writer import Value, Writer

MOST_AXES = 4


def _entry(w, size):
    a, b = (f"x[{w.random.randrange(size)}]" for _ in range(2))
    return w.pick(
        f"{a}**2", f"xp.sin({a}) * {b}", f"1 / (2 + {a})", f"xp.exp({a} * {b} / 2)", f"({a} * xp.cos({b}))**2"
    )


def _matrix_field(w, size):
    """Well away from singular."""
    entries = f"xp.stack([{', '.join(_entry(w, size) for _ in range(size))}])"
    with w.defining("field", "x"):
        v = w.let(w.pick(entries, entries, f"xp.tanh(x @ {w.known(w.uniform(size, size))})"), (size,))
        forms = [f"xp.diag(2 + {v})", f"xp.diag(2 + {v})", f"xp.eye({size}) + xp.outer({v}, {v})"]
        w.write(f"return {w.pick(*forms, f'{2 * size} * xp.eye({size}) + xp.sin(xp.outer({v}, x))')}")


def _contracted(w, operands, axes):
    """Pairs off indices at random, until at most `axes` are free."""
    slots = [(at, axis) for at, x in enumerate(operands) for axis in range(x.ndim)]
    w.random.shuffle(slots)
    free = max(axes - (len(slots) - axes) % 2, len(slots) % 2) if len(slots) > axes else len(slots)
    letters = {slot: chr(97 + (at if at < free else free + (at - free) // 2)) for at, slot in enumerate(slots)}
    spec = ",".join("".join(letters[at, axis] for axis in range(x.ndim)) for at, x in enumerate(operands))
    text = f"xp.einsum('{spec}->{'abcd'[:free]}', {', '.join(map(str, operands))})"
    return w.let(text, operands[0].shape[:1] * free)


def _derived_field(w, name, below, size, axes):
    """A field of the Jacobian of the one below, which is a `Value` of its name."""
    with w.defining(name, "x"):
        matrices = [w.let(text, (size, size)) for text in ("field(x)", "xp.linalg.inv(field(x))")]
        transform = w.pick("jacfwd", "jacfwd", "jacrev", "jacobian")
        y = w.let(f"ad.{transform}({below})(x)", (*below.shape, size))
        for _ in range(w.pick(0, 1, 2)):
            y = w.let(f"{y} {w.pick(*'+-')} 0.5 * xp.transpose({y}, {w.some(range(y.ndim), y.ndim)})", y.shape)
        if w.chance(0.5):
            lower = w.let(f"{below}(x)", below.shape)
            square = _contracted(w, [lower, lower], y.ndim)
            y = w.let(f"{y} + {square}", y.shape) if square.shape == y.shape else y
        others = [y] * (not axes and w.chance(0.6)) + [w.pick(*matrices) for _ in range(w.pick(1, 1, 2, 4 - axes))]
        y = _contracted(w, [y, *others], axes)
        w.write(f"return {y}")
    return Value(name, y.shape)


def draw_jacobians(seed):
    w = Writer(seed)
    size, w.source.runs_on_jax = w.pick(2, 3, 3, 4), True
    w.argument("x", w.uniform(size))
    _matrix_field(w, size)
    first = _derived_field(w, "first", Value("field", (size, size)), size, w.pick(1, 3, 3))
    _derived_field(w, "second", first, size, w.pick(0, 0, 2, MOST_AXES))
    forms = [*["second"] * 4, "lambda x: ad.vmap(second)(xp.stack([x, -x]))"]
    w.write(f"program = {w.pick(*forms, *['ad.grad(lambda x: xp.sum(second(x)))'] * (size == 2))}")
    return w.source
