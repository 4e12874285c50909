"""Losses over a batch that tiles: with reductions across its rows, or in a narrow type."""

import jax.numpy as jnp
import numpy as np

from tests.fuzzing import batch_steps as steps
from tests.fuzzing.writer import Value, Writer


def _declare_batch(w, rows, numbers):
    width = w.pick(4, 8, 16, 32)
    steps.declare_weights(w, width)
    x = w.argument("x", numbers(rows, w.pick(2, 3, 4)))
    layer_bytes = rows * width * np.dtype(w.dtype).itemsize
    w.source.budgets = tuple(max(layer_bytes // parts, 64) for parts in (200, 40, 5, 2, 1))
    w.order = w.chance(0.4)
    return x


def write_derivative(w, second_order=0.15):
    """Ends a program whose scalar `loss` takes the arguments, the weights `w` and `b` first."""
    names = ", ".join(w.source.arguments)
    first = ["outer.grad(loss, (0, 1))", "outer.value_and_grad(loss, (0, 1))", "ad.grad(loss, (0, 1))"]
    first += [f"lambda {names}: ad.jvp(lambda w, b: loss({names}), (w, b), (w.T, b))"]
    second = [f"lambda {names}: ad.hvp(lambda w: loss({names}), w, w.T)"]
    second += [f"outer.grad(lambda {names}: xp.sum(ad.grad(loss)({names}) ** 2), (0, 1))"]
    second += ["outer.hessian(loss, 1)"] * (w.width < 5)
    w.write(f"program = {w.pick(*second if w.chance(second_order) else first)}")


def draw_across_rows(seed):
    w = Writer(seed)
    w.compute_in(w.pick(np.float32, np.float32, np.float64))
    x = _declare_batch(w, w.pick(67, 200, 512, 1031, 4099), w.uniform)
    across = [steps.against_an_extreme] * 3 + [steps.against_a_statistic]
    with w.defining("loss", *w.source.arguments):
        x = w.chain(w.chain(x, [steps.dense], 1), steps.ROW_STEPS, w.pick(0, 0, 1, 1))
        x = w.chain(x, across, w.pick(0, 1, 1))
        x = w.chain(x, [*steps.PLAIN_STEPS, *across[2:]], w.pick(0, 0, 0, 1))
        forms = ["xp.max({})", "xp.min({})", "xp.sum(xp.max({}, 0))", "xp.max(xp.sum({}**2, -1))", "xp.ptp({}[:, 0])"]
        forms += ["xp.mean({}**2)", "xp.mean(xp.sin({}))", "xp.logsumexp({})"]
        w.write(f"return {' + '.join(form.format(x) for form in w.some(forms, w.pick(1, 1, 1, 2)))}")
    write_derivative(w, second_order=0.1 * bool(w.order))
    return w.source


def _narrow_loss(w):
    # Terms of one sign are what a narrow running sum loses.
    x = _declare_batch(w, w.pick(300, 1024, 2050, 4096), w.pick(w.uniform, lambda *shape: abs(w.uniform(*shape))))
    w.source.unit = 1 / 8
    with w.defining("loss", *w.source.arguments):
        x = w.chain(x, [*steps.ROW_STEPS, steps.against_a_statistic], w.pick(0, 1, 2))
        x = w.pick(steps.dense, steps.mixed)(w, x)
        forms = ["xp.mean({})", "xp.mean({}**2)", "xp.mean(xp.sum({}, -1))", "xp.mean(xp.mean({}, 0) ** 2)"]
        forms += ["xp.mean({} + b[0])", "xp.mean({}.astype(float32) ** 2)", "xp.var({}) + b[0] * w[0, 0]"]
        w.write(f"return {w.pick(*forms).format(x)}")
    write_derivative(w, second_order=0)


def _narrow_model(w, narrow):
    """A narrow model in a float32 equation, whose coefficients need not fit in the narrow type."""
    width, w.source.unit = w.pick(2, 3), 10.0 ** w.pick(-12, -9, -6, 0, 0, 5, 7)
    steps.declare_weights(w, w.pick(4, 8, 16))
    w.argument("x", w.uniform(w.pick(1, 5, 40), width).astype(np.float32))
    w.argument("k", (w.source.unit * (1.5 + w.uniform(3))).astype(np.float32))
    with w.defining("program", *w.source.arguments):
        with w.defining("model", "z"):
            z = w.let(f"z.astype({narrow})", (width,))
            z = w.chain(steps.dense(w, z), steps.PLAIN_STEPS, w.pick(1, 2, 3))
            w.write(f"return xp.tanh({z})[0].astype(float32)")
        coefficient = lambda: w.pick("k[0]", "k[1]", "k[2] * z[0]", f"{w.source.unit}")
        y = Value(f"ad.vmap(lambda z: {steps.derivatives_of(w, 'model', width, coefficient)})(x)", ())
        w.write(f"return {w.pick(y, f'xp.mean({y})')}")


def draw_narrow(seed):
    w = Writer(seed)
    w.compute_in(w.pick(np.float16, jnp.bfloat16))
    if w.chance(0.3):
        _narrow_model(w, np.dtype(w.dtype).name)
    else:
        _narrow_loss(w)
    return w.source
