"""Stencils, graphs and pairs of particles, under the derivatives whose plans depend on their structure."""

import numpy as np

from tests.fuzzing.writer import Value, Writer


def _pointwise(w, h):
    forms = [
        "xp.sin({h})",
        "xp.tanh({h}) * {h}",
        "xp.sqrt(1 + {h}**2)",
        "xp.exp({h} / 3) * s",
        "{h} / (2 + xp.cos({h}))",
    ]
    forms += ["xp.where({h} > 0, {h}**2, {h})", "xp.sqrt(xp.relu({h}))", "xp.log1p({h}**2)", "xp.softmax({h}, -1)"]
    return w.let(w.pick(*forms).format(h=h), h.shape)


def _layer(w, h):
    width = w.pick(1, 2, 3, 5, 24)
    return w.let(f"xp.tanh({h} @ ({w.known(w.uniform(h.shape[-1], width))} * s))", (*h.shape[:-1], width))


def _joined(w, h):
    other = w.pick(*[x for x in w.scope if x.shape[:-1] == h.shape[:-1]], h)
    if other.shape == h.shape and w.chance(0.6):
        return w.let(f"{h} {w.pick(*'+-*')} {other}", h.shape)
    return w.let(f"xp.concatenate([{h}, {other}], -1)", (*h.shape[:-1], h.shape[-1] + other.shape[-1]))


def _along_features(w, h):
    forms = [f"xp.linalg.norm({h} + 2, axis=-1, keepdims=True)", f"xp.max({h}, -1, keepdims=True)", f"{h}[..., -1:]"]
    if w.chance(0.3):
        return w.let(w.pick(f"xp.cumsum({h}, -1)", f"{h}[..., ::-1]"), h.shape)
    return w.let(w.pick(*forms), (*h.shape[:-1], 1))


_ON_EACH = (_pointwise, _pointwise, _layer, _joined, _along_features)


def _indices(w, rows, *shape):
    """Known or traced."""
    values = w.numbers.integers(rows, size=shape)
    return w.argument(w.name("i"), values) if w.traces_indices and w.chance(0.8) else w.known(values)


def _apart(w, h):
    """Some steps on each pair or edge."""
    outside, w.scope = w.scope, [h]
    h, w.scope = w.chain(h, _ON_EACH, w.pick(1, 2)), outside
    return h


def _stencil(w, h):
    padded = f"xp.pad({h}, ((1, 1), (0, 0)){w.pick('', '', ', mode=' + repr(w.pick('edge', 'wrap')))})"
    forms = [
        f"{padded}[2:] * {h} - {padded}[:-2]",
        f"xp.roll({h}, {w.pick(1, -2)}, 0) * {h}",
        f"{h}[::-1] + xp.sin({h})",
    ]
    forms += [f"{h}.at[1:-1].set(xp.diff({h}, 2, 0))", f"{h}.at[::2].add({h}[0] ** 2)", f"xp.roll({h}, 1) - {h}"]
    kernel = w.known(w.uniform(3, h.shape[1], h.shape[1]))
    return w.let(w.pick(*forms, f"xp.conv({h}[None], {kernel}, 1, 'SAME')[0]"), h.shape)


def _edges(w, h):
    (rows, width), count = h.shape, w.pick(5, 12, 20)
    i, j = _indices(w, rows, count), _indices(w, rows, count)
    messages = _apart(w, w.let(f"{h}[{i}] {w.pick(*'-*')} {h}[{j}]", (count, width)))
    summed = f"xp.segment_sum({messages}, {i}, {rows})"
    written = f"{h}[:, :1].repeat({messages.shape[1]}, 1).at[{j}].{w.pick('add', 'set', 'max')}({messages})"
    return w.let(w.pick(summed, summed, written), (rows, messages.shape[1]))


def _neighbours(w, h):
    near = _apart(
        w, w.let(f"{h}[{_indices(w, h.shape[0], h.shape[0], 3)}] - {h}[:, None]", (h.shape[0], 3, h.shape[1]))
    )
    return w.let(f"xp.sum({near}, 1)", near.shape[::2])


def _pairs(w, h):
    rows = h.shape[0]
    if w.chance(0.35):
        scores = w.pick(f"xp.tanh({h} @ {h}.T)", f"xp.softmax({h} @ xp.sin({h}).T)")
        return w.let(f"{scores} @ xp.cos({h})", h.shape)
    pairs = _apart(w, w.let(f"{h}[:, None] {w.pick(*'--*')} {h}", (rows, *h.shape)))
    return w.let(f"xp.mean({pairs}{w.pick('', '', '[:3]')}, 0)", pairs.shape[1:])


def _mixing(w, h):
    banded = w.known(np.triu(np.tril(w.uniform(h.shape[0], h.shape[0]), 1)))
    return w.let(
        w.pick(f"{h} - xp.mean({h}, 0)", f"xp.cumsum({h}, 0)", f"{banded} @ {h}", f"{h}.at[0].set({h}.sum(0))"), h.shape
    )


def _in_a_body(w, h):
    step = "lambda y: y + 0.3 * xp.sin(xp.roll(y, 1, 0))"
    forms = [f"ad.checkpoint({step})({h})", f"ad.fori_loop(0, 2, lambda _, y: ({step})(y), {h})"]
    forms += [f"ad.cond(s > 0, {step}, xp.cos, {h})", f"ad.scan(lambda c, y: (y, c * y), {h}[0], {h})[1]"]
    return w.let(w.pick(*forms, f"ad.vmap(lambda y: y * xp.sum(xp.sin(y)))({h})"), h.shape)


_STEPS = (*_ON_EACH, _stencil, _stencil, _stencil, _edges, _edges, _neighbours, _pairs, _pairs, _mixing, _in_a_body)


def _weight(w, size):
    root = f"(x.reshape(-1, 1) * {w.known(w.uniform(size, w.pick(1, 3, size)))})"
    covariance = (lambda a: w.known(a @ a.T + np.eye(size)))(w.uniform(size, size))
    diagonal = "xp.diag(xp.cos(x).ravel())"
    forms = [f"{root} @ {root}.T", f"{root} @ xp.sin({root}).T", diagonal, f"xp.eye({size})", "xp.outer(x, x)"]
    return w.pick(
        *forms, f"{diagonal} @ {covariance} @ {diagonal}", f"xp.outer(x, x) * {covariance}", f"{root} * s @ {root}.T"
    )


def _question(w, x, y):
    """Some derivative of `field`, or of its sum `energy`."""
    hessian = f"ad.hessian(energy)(x).reshape({x.size}, -1)"
    jacobian = f"ad.{w.pick('jacfwd', 'jacrev')}(field)(x).reshape({y.size}, -1)"
    matrix, rows = w.pick((hessian, x.size), (jacobian, y.size))
    count = w.pick(6, 40, 40)
    at = lambda size, *shape: _indices(w, size, *shape)
    same = at(min(rows, x.size), count)
    entries = [
        f"[{at(rows, count)}, {at(x.size, count)}]",
        f"[{same}, {same}]",
        f".T[{at(x.size, 5, 1)}, {at(rows, count)}]",
    ]
    entries += [f"[{at(rows, 5)}]", f"[::-1, {at(x.size, 5)}]"]
    by_row = w.pick("ad.vmap(lambda p: xp.sin(p @ a).sum() * s)(field(x))", "(xp.tanh(field(x) @ a) * a[0]).ravel()")
    return w.pick(
        *["ad.laplacian(energy)(x)"] * 3,
        "ad.laplacian(field)(x)",
        "ad.hessian_diagonal(energy)(x)",
        "ad.laplacian(energy)(x) * ad.grad(ad.laplacian(energy))(x)",
        matrix,
        f"xp.diagonal({matrix}, {w.pick(0, 1, -2)})",
        *[f"{matrix}{w.pick(*entries)}", f"(2 * {matrix} - xp.eye({rows}, {x.size})){w.pick(*entries)}"] * 2,
        *[f"ad.hessian(energy)(x)[{at(x.shape[0], count)}, :, {at(x.shape[0], count)}, :]"],
        *["filled(sparse_jacobian(field)(x))", "filled(sparse_hessian(energy)(x))"] * 3,
        "xp.sum(xp.cos(x) * ad.hessian_diagonal(energy)(x))",
        *[w.pick(f"xp.trace({{}} @ {hessian})", f"xp.sum(({{}}) * {hessian})").format(f"({_weight(w, x.size)})")] * 2,
        f"ad.jacobian(lambda a: {by_row})({w.known(w.uniform(y.shape[1], 5))})",
    )


def draw_structured(seed):
    w = Writer(seed)
    w.traces_indices = w.chance(0.3)
    x = w.argument("x", w.uniform(w.pick(5, 9, 14, 20), w.pick(1, 1, 2, 3)))
    w.argument("s", np.float64(0.7))
    with w.defining("answer", "x", "s", "*indices"):
        with w.defining("field", "x"):
            w.scope = [x]
            y = w.chain(x, w.some(_STEPS, 5), w.pick(1, 2, 3, 4))
            w.write(f"return {y}")
        w.write("energy = lambda x: xp.sum(xp.sin(field(x)))")
        w.write(f"return {_question(w, x, Value('field', y.shape))}")
    parameters = ", ".join(w.source.arguments)
    w.source.lines[0] = f"def answer({parameters}):"
    forms = [f"answer({parameters})"] * 3 + [f"ad.vmap(lambda x: answer({parameters}))(xp.stack([x, -x]))"]
    forms += [f"ad.grad(lambda {name}: xp.sum(xp.sin(answer({parameters}))))({name})" for name in "xs"]
    with w.defining("program", parameters):
        w.write(f"return {w.pick(*forms)}")
    return w.source
