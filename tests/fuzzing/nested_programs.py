"""Small programs of any operators, under nests of transforms and control flow."""

import numpy as np

from tests.fuzzing.array_steps import ARRAY_STEPS, layer
from tests.fuzzing.nesting_steps import NESTING_STEPS, mapped
from tests.fuzzing.writer import Value, Writer


def _over_rows(w, x):
    """A loss over a few dozen rows, or its gradient in the weights: what tiling and fused reductions are for."""

    def per_row(w, _weights):
        hidden = layer(w, x)
        w.scope.append(hidden)
        return w.pick(mapped, mapped, Writer.body)(w, hidden)

    weights = w.scope[1]
    w.depth = w.pick(2, 2, 3)
    if w.chance(0.3):
        return per_row(w, weights)
    loss = lambda y: Value(f"xp.sum({y}**2) / 30", ())
    w.scope.remove(weights)
    f, _ = w.function([weights.shape], loss, order=1, reverse=True, body=per_row)
    return w.let(f"ad.value_and_grad({f})({weights})", ())


def draw_nested(seed):
    return write_nested(Writer(seed, ARRAY_STEPS, NESTING_STEPS))


def write_nested(w):
    w.source.runs_on_jax = True
    width, has_rows = w.pick(1, 2, 3), w.chance(0.2)
    shapes = [(w.pick(24, 31, 36, 50), width), (width, 3), w.shape()] if has_rows else [w.shape(), w.shape()]
    w.scope = [Value(name, shape) for name, shape in zip("xyz", shapes)]
    w.source.arguments = {x.text: np.asarray(w.numbers.uniform(-1, 1, x.shape)) for x in w.scope}
    w.write(f"def program({', '.join(w.source.arguments)}):")
    w.indent = 1
    result = (_over_rows if has_rows else Writer.body)(w, w.scope[0])
    w.write(f"return {result}, {w.any_value()}" if w.chance(0.2) else f"return {result}")
    return w.source
