"""Tensor style across the edges of transforms. Every function acts row by row, so its twin needs no transform.

A program whose `gradients` reaches over an edge may be refused. It may not get another number than its twin.
"""

from tests.fuzzing.writer import Value, Writer

_TRANSFORMS = ["ad.jit", "ad.jit", "ad.vmap", "ad.vmap", "ad.checkpoint"]
_TRANSFORMS += ["lambda f: lambda *a: ad.cond(xp.sum(a[0] ** 2) >= 0, f, lambda *a: a, *a)"]
_TRANSFORMS += ["lambda f: lambda *a: ad.scan(lambda c, row: (c, f(*row)), 0, a)[1]"]
_TRANSFORMS += ["lambda f: lambda *a: ad.jvp(f, a, a)[0]"]


def _made(w, text, *parents):
    """`w.ancestors` holds what each value was computed from."""
    y = w.let(text, w.full_shape)
    w.ancestors[y] = {*parents}.union(*[w.ancestors[parent] for parent in parents])
    return y


def _computed(w, x):
    y = w.any_value()
    forms = ["xp.sin({x})", "xp.tanh({x})", "xp.exp({x} / 3)", "{x}**3 / 4", "xp.cos({x} @ {m})"]
    if w.chance(0.5):
        return _made(w, w.pick(*forms).format(x=x, m=w.known(w.uniform(*w.full_shape[1:] * 2))), x)
    return _made(w, w.pick("{} * {}", "{} + xp.sin({})", "xp.sin({} - 2 * {})").format(x, y), x, y)


def _differentiated(w, x):
    visible = [y for y in w.scope if y in w.ancestors[x]]
    if not w.order or not visible:
        return _computed(w, x)
    w.order, source = w.order - 1, w.pick(*visible)
    return _made(w, f"ad.gradients({x}, {source}) + xp.sin({x})", x)


def _handed_over(w, x):
    """To something that knows nothing of tensors."""
    forms = ["xp.sin(deep_copy([{}])[0])"] * w.is_traced + ["across(ad.from_jax, lambda a: a * a / (1 + a * a))({})"]
    if w.indent == 1:
        w.source.may_be_refused = True
        forms += [f"xp.zeros({w.full_shape}).at[:].{w.pick('set', 'add')}({{0}} * {{0}})"]
    return _made(w, w.pick(*forms).format(x), x)


def _transformed(w, x):
    if not w.depth:
        return _computed(w, x)
    transform, f, operands = w.pick(*_TRANSFORMS), w.name("f"), [x, w.pick(*[y for y in w.scope if y != x] or [x])]
    if operands[0] == operands[1]:
        operands[1] = _computed(w, x)
    parameters = [Value(w.name("a"), w.full_shape) for _ in operands]
    # Within the function a parameter is its operand, so it descends from the other where the operand does.
    alias = dict(zip(operands, parameters))
    w.ancestors |= {alias[y]: {alias[z] for z in operands if z in w.ancestors[y]} | w.ancestors[y] for y in operands}
    order = w.order
    with w.defining(f, *parameters):
        by_rows = "vmap" in transform or "scan" in transform
        w.depth, w.scope = w.depth - 1, parameters + ([] if by_rows or w.chance(0.7) else w.scope[:1])
        first = w.chain(_computed(w, parameters[0]), _STEPS, w.pick(0, 1))
        w.scope.append(first)
        second = w.chain(w.pick(first, first, parameters[1]), _STEPS, w.pick(1, 2))
        w.write(f"return {first}, {second}")
    w.depth, w.source.may_be_refused = w.depth + 1, w.source.may_be_refused or w.order < order
    results = [Value(w.name("r"), w.full_shape) for _ in range(2)]
    w.write(f"{results[0]}, {results[1]} = across({transform}, {f})({operands[0]}, {operands[1]})")
    outside = dict(zip([*parameters, first], [*operands, results[0]]))
    for result, inner in zip(results, [first, second]):
        w.ancestors[result] = {outside.get(y, y) for y in w.ancestors[inner]}
    w.source.may_be_refused |= first in w.ancestors[second]
    w.scope.append(results[0])
    return results[1]


_STEPS = [*[_computed] * 3, *[_differentiated] * 2, *[_transformed] * 2, _handed_over]


def draw_tensors(seed):
    w = Writer(seed)
    w.full_shape, w.depth, w.order, w.is_traced = w.pick((1, 2), (3, 1), (3, 2)), w.pick(1, 1, 2), 1, w.chance(0.3)
    w.ancestors = {}
    with w.defining("f", w.argument("x", w.uniform(*w.full_shape))):
        x = _made(w, "xp.sin(x)" if w.is_traced else "ad.variable(x)")
        w.scope = [x]
        x = w.chain(w.chain(w.chain(x, _STEPS, w.pick(0, 1)), [_transformed], 1), _STEPS, w.pick(0, 1))
        w.order += 1
        w.write(f"return {_differentiated(w, x)}")
    w.write(f"program = {'ad.grad(lambda x: xp.sum(f(x) ** 2))' if w.is_traced else 'f'}")
    return w.source
