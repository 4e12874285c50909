"""Steps that define a function and hand it to a transform or to control flow."""

from tests.fuzzing.array_steps import rearranged, reduced
from tests.fuzzing.writer import Value


def _scalar(w):
    def finish(y):
        forms = [f"xp.sum({y})", f"xp.sum({y} * {w.constant(y.shape)})", f"xp.sum({y}**2) / {max(y.size, 1)}"]
        return Value(w.pick(*forms, *[f"xp.mean({y})"] * bool(y.size)), ())

    return finish


def _shaped(w, shape):
    """Loops keep their values bounded."""
    return lambda y: Value(f"xp.sin({w.fit(y, shape)})", shape) if w.chance(0.7) else w.fit(y, shape)


def gradient(w, x):
    others = [w.any_value() for _ in range(w.pick(0, 0, 1))]
    f, _ = w.function([x.shape, *[y.shape for y in others]], _scalar(w), order=1, reverse=True)
    if not others:
        forms = ["ad.grad({})({})", "ad.grad({})({})", "xp.multiply(*ad.value_and_grad({})({}))"]
        return read_part(w, w.let(w.pick(*forms).format(f, x), x.shape), 0.3)
    both = w.let(f"ad.grad({f}, (0, 1))({x}, {others[0]})", ())
    return w.let(f"{both}[0] + {w.fit(Value(f'{both}[1]', others[0].shape), x.shape)}", x.shape)


def tensor_gradient(w, x):
    f, _ = w.function([x.shape], order=1, reverse=True)
    return read_part(w, w.let(f"gradients({f}, {x})", x.shape), 0.4)


def forward(w, x):
    primals = [x, *[w.any_value() for _ in range(w.pick(0, 0, 1))]]
    f, y = w.function([p.shape for p in primals], order=1)
    points, tangents = ("".join(f"{v}, " for v in vs) for vs in (primals, [w.direction(p.shape) for p in primals]))
    forms = ["ad.jvp({}, ({}), ({}))[1]", "ad.jvp({}, ({}), ({}))[1]", "xp.multiply(*ad.jvp({}, ({}), ({})))"]
    return w.let(w.pick(*forms, "ad.linearize({}, {})[1]({})").format(f, points, tangents), y.shape)


def backward(w, x):
    f, y = w.function([x.shape], order=1, reverse=True)
    return w.let(f"ad.vjp({f}, {x})[1]({w.direction(y.shape)})[0]", x.shape)


def jacobian(w, x):
    x, name = w.at_most(x, 6), w.pick("jacfwd", "jacfwd", "jacrev", "jacobian")
    f, y = w.function([x.shape], lambda y: w.at_most(y, 6), order=1, reverse=name != "jacfwd")
    return read_part(w, w.let(f"ad.{name}({f})({x})", y.shape + x.shape), 0.9)


def blocks(w, x):
    """Two blocks of a derivative of two results in two arguments, which may be one and the same value."""
    arguments, results = [w.at_most(x, 5), w.at_most(w.pick(x, w.any_value()), 5)], []

    def finish(y):
        results.extend([w.at_most(y, 3), w.at_most(w.any_value(), 3)])
        return "{}, {}".format(*results)

    name = w.pick("jacfwd", "jacrev", *["hessian"] * (w.order > 1))
    order = 1 + (name == "hessian")
    f, _ = w.function([a.shape for a in arguments], finish, order=order, reverse=name != "jacfwd")
    tree = w.let(f"ad.{name}({f}, (0, 1))({arguments[0]}, {arguments[1]})", ())

    def block(result):
        path = [w.pick(0, 1) for _ in range(order)]
        shape = sum((arguments[at].shape for at in path), results[result].shape)
        return read_part(w, w.let(f"{tree}[{result}]{''.join(f'[{at}]' for at in path)}", shape), 0.9)

    first = block(0)
    return w.let(f"{first} + {w.fit(block(w.pick(0, 1)), first.shape)}", first.shape)


def second_order(w, x):
    if w.order < 2:
        return forward(w, x)
    x = w.at_most(x, 6)
    f, y = w.function([x.shape], w.pick(_scalar(w), lambda y: w.at_most(y, 3)), order=2, reverse=True)
    matrix = y.shape + x.shape * 2
    forms = [(f"hessian({f})", matrix), (f"hessian({f})", matrix), (f"jacrev(ad.jacfwd({f}))", matrix)]
    forms += [(f"laplacian({f})", y.shape), (f"hessian_diagonal({f})", y.shape + x.shape)]
    if x.size:
        forms.append((f"derivative({f}, {w.random.randrange(x.size)}, {w.random.randrange(x.size)})", y.shape))
    form, shape = w.pick(*forms)
    return read_part(w, w.let(f"ad.{form}({x})", shape), 0.9 if shape == matrix else 0.2)


def along_a_direction(w, x):
    if w.order < 2:
        return forward(w, x)
    if w.chance(0.5):
        f, _ = w.function([x.shape], _scalar(w), order=2, reverse=True)
        return w.let(f"ad.hvp({f}, {x}, {w.direction(x.shape)})", x.shape)
    order = w.random.randint(2, w.order)
    f, y = w.function([x.shape], order=order)
    series = w.let(f"ad.taylor({f}, {x}, {w.direction(x.shape)}, {order})", ())
    return w.let(f"{series}[-1] {w.pick(*'+*')} {series}[{w.random.randrange(order)}]", y.shape)


def residual(w, x):
    """A weighted sum of several derivatives of one function, as in a differential equation."""
    x = w.at_most(x, 5)
    if w.order < 2 or not x.size:
        return forward(w, x)
    highest = w.random.randint(2, w.order)
    f, y = w.function([x.shape], lambda y: w.at_most(y, 3), order=highest, reverse=True)

    def term():
        axes = ", ".join(str(w.random.randrange(x.size)) for _ in range(w.random.randint(1, highest)))
        along = lambda g: f"lambda z: ad.jvp({g}, (z,), ({w.direction(x.shape)},))[1]"
        return w.pick(*[f"ad.derivative({f}, {axes})"] * 3, f"ad.laplacian({f})", f"({along(along(f))})", f) + f"({x})"

    weight = lambda: w.pick("1", "-2", "0.5", w.like(()), w.like(y.shape), term())
    return w.let(" + ".join(f"{weight()} * {term()}" for _ in range(w.pick(2, 3))), y.shape)


def read_part(w, block, probability):
    """Use part of a derivative, or a weighted sum of it, so that the planner need not build the rest."""
    if not block.ndim or not block.size or not w.chance(probability):
        return block
    kind = w.pick("entry", "entry", "trace", "trace", "weights", "product", "other")
    if kind == "entry":
        parts = [w.random.randrange(size) for size in block.shape[w.random.randrange(block.ndim) :]]
        y = w.let(f"{block}[..., {', '.join(map(str, parts))}]", block.shape[: block.ndim - len(parts)])
    elif kind == "trace" and block.ndim > 1:
        y = w.let(f"xp.trace({block}, {w.pick(0, 0, 0, 1)}, -2, -1)", block.shape[:-2])
    elif kind == "weights":
        first = w.random.randrange(block.ndim)
        weights = w.direction(block.shape[w.pick(0, first) :])
        y = w.let(f"xp.sum({block} * {weights}, {tuple(range(first, block.ndim))})", block.shape[:first])
    elif kind == "product":
        y = w.let(f"{block} @ {w.direction(block.shape[-1:])}", block.shape[:-1])
    else:
        y = w.pick(reduced, rearranged)(w, block)
    if w.chance(0.3):
        entry = ", ".join(str(w.random.randrange(size)) for size in block.shape)
        return w.let(f"{y} + {w.pick('2', w.like(()))} * {block}[{entry}]", y.shape)
    return read_part(w, y, 0.3)


def mapped(w, x):
    x = x if x.ndim else w.fit(x, (w.pick(1, 2, 3),))
    axis = w.pick(x.shape.index(max(x.shape)), w.random.randrange(x.ndim))
    count, operands, axes, rows = x.shape[axis], [x], [axis], [x.shape[:axis] + x.shape[axis + 1 :]]
    if w.chance(0.5):
        y = w.any_value()
        at = y.shape.index(count) if count in y.shape and w.chance(0.7) else None
        operands, axes = [x, y], [axis, at if at is None else w.pick(at, at - y.ndim)]
        rows.append(y.shape if at is None else y.shape[:at] + y.shape[at + 1 :])
    f, y = w.function(rows, lambda y: w.at_most(y, 12))
    out = w.pick(0, w.random.randint(0, y.ndim))
    text = f"ad.vmap({f}, {tuple(axes)}, {out})({', '.join(map(str, operands))})"
    return w.let(text, (*y.shape[:out], count, *y.shape[out:]))


def wrapped(w, x):
    other = w.any_value()
    f, y = w.function([x.shape, other.shape])
    name = w.pick("jit", "checkpoint")
    y = w.let(f"ad.{name}({f})({x}, {other})", y.shape)
    return w.let(f"{y} * ad.{name}({f})({w.like(x.shape)}, {other})", y.shape) if w.chance(0.3) else y


def branched(w, x):
    first, y = w.function([x.shape])
    depth, w.depth = w.depth, 0
    rest = [w.function([x.shape], lambda z: w.fit(z, y.shape))[0] for _ in range(w.pick(1, 1, 2))]
    w.depth, branches = depth, ", ".join(w.random.sample([first, *rest], 1 + len(rest)))
    chooser = f"xp.sin(9 * xp.sum({w.pick(x, w.any_value())}) + 0.3)"
    if len(rest) == 1:
        return w.let(f"ad.cond({w.pick(*[f'{chooser} > 0'] * 5, 'True')}, {branches}, {x})", y.shape)
    return w.let(f"ad.switch(({chooser} * 2.5 + 1.6).astype(int), [{branches}], {x})", y.shape)


def scanned(w, x):
    length, row, second = w.pick(0, 1, 2, 2, 3, 3), w.shape(), w.at_most(w.any_value(), 6)
    made = []

    def finish(y):
        carry, other = _shaped(w, x.shape)(y), w.like(second.shape)
        made.append(w.at_most(w.pick(y, w.any_value()), 12))
        return f"({carry}, {other}), {made[0]}"

    f, _ = w.function([x.shape, second.shape, row], finish)
    xs = w.direction((length, *row))
    both = w.let(f"ad.scan(lambda c, x: {f}(*c, x), ({x}, {second}), {xs}, reverse={w.chance(0.3)})", ())
    results = [Value(f"{both}[0][1]", second.shape), Value(f"{both}[1]", (length, *made[0].shape))]
    w.scope += results
    carry = w.let(f"{both}[0][0]", x.shape)
    return w.let(f"{carry} + {w.fit(w.pick(*results), x.shape)}", x.shape) if w.chance(0.6) else carry


def looped(w, x):
    f, _ = w.function([x.shape], _shaped(w, x.shape), counter=True)
    # A loop of unknown length has no reverse mode.
    if w.in_reverse or w.pinned == "reverse" or w.chance(0.2):
        return w.let(f"ad.fori_loop({w.pick(0, 1)}, {w.pick(1, 2, 3)}, {f}, {x})", x.shape)
    w.pinned = "forward"
    limit = f"(2.1 + 2 * xp.sin(9 * xp.sum({w.pick(x, w.any_value())})))"
    if w.chance(0.3):
        return w.let(f"ad.fori_loop(0, {limit}.astype(int), {f}, {x})", x.shape)
    return w.let(f"ad.while_loop(lambda s: s[0] + 1 < {limit}, lambda s: (s[0] + 1, {f}(*s)), (0, {x}))[1]", x.shape)


def if_order_is_left(step):
    return lambda w, x: (step if w.order else mapped)(w, x)


_DERIVATIVES = [*[gradient, second_order] * 3, *[forward, jacobian, tensor_gradient, residual, blocks] * 2]
_DERIVATIVES += [backward, along_a_direction]
NESTING_STEPS = [*map(if_order_is_left, _DERIVATIVES), *[mapped] * 4, wrapped, *[branched, scanned, looped] * 2]
