"""Programs that hold a NaN or an infinity which must reach no result. Each has a twin that holds none."""

import numpy as np

from tests.fuzzing import array_steps, batch_steps as steps, nesting_steps
from tests.fuzzing.batch_programs import write_derivative
from tests.fuzzing.writer import Value, Writer

_SIMPLE = ["smooth", "combined", "layer", "reduced", "rearranged", "updated", "with_custom_rule", "root", "recorded"]
_NESTING = ["gradient", "forward", "mapped", "wrapped", "branched", "scanned"]
# Under `jax.jit`, an infinity in an argument is seen only on its way to some operators: see docs/sharp-edges.md.
_SEE_A_TRACED_INFINITY = ["xp.logsumexp(-({}), -1)", "xp.mean(xp.ndtr({}), -1)", "xp.softmax(-({}), -1)[..., 0]"]
_SEE_A_KNOWN_INFINITY = ["xp.sum(xp.exp(-({})), -1)", "xp.mean(xp.tanh({}), -1)", "xp.mean(xp.sigmoid({}), -1)"]


def _with_stand_in(w, array, stand_in, may_be_traced=True):
    x = w.argument(w.name("d"), array) if may_be_traced and w.chance(0.6) else w.known(array)
    w.source.stand_ins[x.text] = w.typed(stand_in)
    return x


def _missing(w, kept, width):
    data = w.uniform(len(kept), width)
    lost = ~kept[:, None] & (w.numbers.random(data.shape) < w.pick(0.6, 1))
    return _with_stand_in(w, np.where(lost, w.pick(np.nan, np.nan, np.inf, -np.inf), data), data)


def _out_of_domain(w, x):
    """Finite data, and a function that is NaN or infinitely steep on the rows that are not kept."""
    zeroed = f"only_where(kept[:, None], (2 + xp.sin({x})) * kept[:, None])"
    forms = [f"xp.sqrt({zeroed})", f"xp.log({zeroed})", f"{x} / {zeroed}", f"xp.sqrt({zeroed} - 0.5)"]
    return w.let(w.pick(*forms, f"{x} * xp.linalg.norm({zeroed}, axis=-1, keepdims=True) / 4"), x.shape)


def _anything_per_row(w, x):
    w.scope, w.depth, w.order = [Value("b[:3]", (3,)), Value("w[:2, :2]", (2, 2))], w.pick(1, 1, 2), 1
    f, y = w.function([x.shape[1:]], lambda y: w.fit(y, (2,)))
    w.scope, w.order = [], 0
    return w.let(f"ad.vmap({f})({x})", x.shape[:1] + y.shape)


def _masked_total(w, x):
    forms = ["xp.where(kept[:, None], {x}, 0.0)", "xp.where(~kept[:, None], b[0], {x}**2)"]
    forms += ["xp.where(kept, xp.sum({x}, -1), 0.0)", "ad.vmap(lambda k, y: xp.where(k, y, 0.0))(kept, {x})"]
    forms += ["ad.vmap(lambda k, y: ad.cond(k, xp.sin, xp.zeros_like, y))(kept, {x})"]
    if x.shape[0] < 10:
        forms += ["ad.scan(lambda c, row: (xp.where(row[0], xp.sin(c + row[1][0]), c),) * 2, b[0], (kept, {x}))[1]"]
    return w.let(f"xp.mean(xp.sin({w.pick(*forms).format(x=x)} + 0.3))", ())


def _masked_rows(w):
    rows = w.pick(3, 5, 8, 40)
    kept = w.numbers.permutation(np.arange(rows) % 3 != 1)
    (w.source.arguments if w.chance(0.6) else w.source.constants)["kept"] = kept
    is_missing = w.chance(0.6)
    x = _missing(w, kept, w.pick(1, 2, 3)) if is_missing else w.argument("x", w.uniform(rows, w.pick(1, 2, 3)))
    w.order, w.source.budgets = w.chance(0.4), (200, 600, 2000)
    with w.defining("loss", *w.source.arguments):
        x = w.let(f"xp.asarray({x})", x.shape)
        x = x if is_missing else _out_of_domain(w, w.chain(x, steps.PLAIN_STEPS, w.pick(0, 1)))
        x = w.pick(steps.dense, steps.dense, steps.mixed)(w, x)
        x = _anything_per_row(w, x) if w.chance(0.3) else w.chain(x, steps.ROW_STEPS, w.pick(0, 1, 2))
        w.write(f"return {_masked_total(w, x)}")


def _clamped(w, x):
    """A function that is infinitely steep at zero, of a value that is held there."""
    forms = ["xp.relu({})", "xp.maximum({}, 0.0)", "xp.clip({}, 0.0, 99.0)", "-xp.minimum(-{}, 0.0)"]
    inside, held = f"{x} > 0", w.pick(*forms, "xp.where({0} > 0, {0}, 0.0)").format(x)
    steep = w.pick("xp.sqrt({})", "{} ** 1.5", "{} ** 2.5", "xp.cbrt({})", "xp.tanh(xp.sqrt(2 * {}))")
    return w.let(f"zero_unless({inside}, {steep.format(f'only_where({inside}, {held})')})", x.shape)


def _beside_infinity(w, x):
    """An infinite bound or energy, which a positive parameter scales or shifts. A large one is as good."""
    levels = w.uniform(3) + np.array([0, 1, 0])
    place = np.arange(3) == 2
    form = w.pick(*_SEE_A_TRACED_INFINITY, *_SEE_A_KNOWN_INFINITY)
    infinite, large = (np.where(place, last, levels) for last in (np.inf, 2000.0))
    bounds = _with_stand_in(w, infinite, large, may_be_traced=form in _SEE_A_TRACED_INFINITY)
    scale = w.let(f"1.5 + xp.sin({x}[..., None])", (*x.shape, 1))
    moved = w.pick("{c} * {s}", "{s} * {c}", "{c} / {s}", "({c} - {s}) / {s}", "{c} * {s}**2").format(c=bounds, s=scale)
    return w.let(form.format(moved), x.shape)


def _held_constant(w):
    x, w.order = w.argument("x", w.uniform(w.pick(2, 5), w.pick(1, 2, 3))), 0
    first = len(w.source.lines)
    with w.defining("loss"):
        with w.defining("model", "z"):
            z = w.chain(steps.dense(w, Value("z", x.shape[1:])), steps.PLAIN_STEPS, w.pick(0, 1))
            z = w.chain(w.pick(_clamped, _clamped, _beside_infinity)(w, z), steps.PLAIN_STEPS, w.pick(0, 1))
            w.write(f"return xp.sum({z})")
        residual = w.pick("model(z)", steps.derivatives_of(w, "model", x.shape[1], lambda: w.pick("1", "z[0]")))
        w.write(f"return xp.mean(xp.sin(ad.vmap(lambda z: {residual})(x)))")
    # The body may have added an argument.
    w.source.lines[first] = f"def loss({', '.join(w.source.arguments)}):"
    w.order = residual == "model(z)"


def draw_masked(seed):
    simple, nesting = [getattr(array_steps, name) for name in _SIMPLE], [getattr(nesting_steps, n) for n in _NESTING]
    w = Writer(seed, simple, nesting)
    steps.declare_weights(w, 4)
    w.pick(_masked_rows, _masked_rows, _masked_rows, _held_constant)(w)
    write_derivative(w, second_order=0.4 * bool(w.order))
    return w.source
