"""Programs that go through complex numbers and Fourier transforms. Each step starts and ends in real values."""

import numpy as np

from tests.fuzzing.array_steps import combined, layer, rearranged, smooth
from tests.fuzzing.nested_programs import write_nested
from tests.fuzzing.nesting_steps import NESTING_STEPS, if_order_is_left, read_part
from tests.fuzzing.writer import Value, Writer

_HOLOMORPHIC = [
    "xp.exp(0.5j * {z})",
    "xp.sin({z} / 2)",
    "xp.tanh({z} / 4)",
    "{z} ** 3 / 4",
    "{z} * {y}",
    "1j * {z} - {y}",
    "{y} / (6 + {z})",
    "xp.log(5 + {z})",
    "xp.sqrt(5 + {z})",
    "(5 + {z}) ** (0.2j * {y})",
    "xp.asinh({z} / 6)",
]
_OTHERS = [
    "xp.conj({z}) * {y}",
    "{z} * xp.abs(2j + {y})",
    "xp.abs({z}) ** 2 * {y}",
    "xp.imag({z} * {y}) + 1j * xp.real({z})",
    "xp.where(xp.real({y}) > 0.123, {z}, xp.conj({z}))",
    "xp.vdot({z}, {y}) / 4 * {z}",
    "{z} * xp.angle(5 + {y})",
]
_SQUARE = [
    "xp.linalg.solve({a}, {b})",
    "xp.linalg.inv({a}) @ {b}",
    "xp.linalg.det({a} / 3) * {b}",
    "xp.multiply(*xp.linalg.slogdet({a})) * {b}",
    "xp.linalg.cholesky({h})",
    "xp.linalg.pinv({a})",
    "xp.linalg.eigvalsh({h}) * {b} / 9",
    "xp.linalg.svd({a}, compute_uv=False) * {b}",
    "(lambda w, v: (v * xp.exp(0.1j * w)) @ xp.conj(v).T)(*xp.linalg.eigh({h}))",
    "(lambda u, _, vh: u @ vh)(*xp.linalg.svd({a}))",
]


def _made_complex(w, x):
    forms = [
        "{x} + 1j * {y}",
        "xp.exp(1j * {x})",
        "(0.6 - 0.8j) * {x}",
        "{y} * xp.exp(1j * {x})",
        "{x} * {c}",
        "{x} + 0j",
    ]
    return w.let(w.pick(*forms).format(x=f"xp.asarray({x})", y=w.like(x.shape), c=_constant(w, x.shape)), x.shape)


def _made_real(w, z):
    forms = ["xp.real({})", "xp.imag({})", "xp.abs({} + 0.123)", "xp.abs({}) ** 2 / 4", "xp.real((0.6 + 0.8j) * {})"]
    return w.let(f"xp.sin({w.pick(*forms).format(z)})", z.shape)


def _constant(w, shape):
    """Arbitrary, or 1 or i times one of those that the planner looks for."""
    real = w.source.constants.pop(w.constant(shape).text)
    return w.known(np.asarray(real * w.pick(1 + 0j, 1j, np.exp(3j * w.uniform(*shape)))))


def _weight(w, shape):
    return _constant(w, shape) if w.chance(0.6) else _made_complex(w, w.like(shape))


def _entry_by_entry(w, z, forms=(*_HOLOMORPHIC, *_OTHERS)):
    return w.let(w.pick(*forms).format(z=z, y=_weight(w, z.shape)), z.shape)


def _product(w, z):
    return w.let(f"{z} @ {_weight(w, z.shape[-1:] * 2)} / 2", z.shape) if 0 < z.size < 30 and z.ndim else z


def _spectral(w, z):
    if not z.size or not z.ndim:
        return _entry_by_entry(w, z)
    axes = tuple(w.some(range(z.ndim), w.random.randint(1, z.ndim)))
    sizes = tuple(max(z.shape[axis] + w.pick(0, 0, -1, 1), 1) for axis in axes)
    real, norm = w.pick("", "r"), w.pick("ortho", "forward", "backward")
    text = f"xp.fft.{real}fftn({{}}, {sizes}, {axes}, '{norm}')"
    shape = eval(text.format("z"), {"xp": np, "z": np.zeros(z.shape)}).shape
    modes = w.let(text.format(f"xp.imag({z}) + xp.real({z})" if real else z) + f" * {_weight(w, shape)}", shape)
    whole = tuple(z.shape[axis] for axis in axes)
    return w.let(f"xp.fft.i{w.pick('', 'r')}fftn({modes}, {whole}, {axes}, '{norm}') * (0.6 + 0.8j)", z.shape)


def _of_a_matrix(w, z):
    spread = w.known(np.diag([2.0, 4, 6]))
    a = w.let(f"{spread} + 0.2 * xp.exp(1j * xp.real({w.fit(z, (3, 3))})) * {_constant(w, (3, 3))}", (3, 3))
    result = w.let(w.pick(*_SQUARE).format(a=a, b=_weight(w, (3, 3)), h=f"{a} @ xp.conj({a}).T"), (3, 3))
    return w.fit(result, z.shape)


def _looped(w, z):
    f, parameter = w.name("f"), Value(w.name("a"), z.shape)
    with w.defining(f, parameter):
        w.write(f"return {_entry_by_entry(w, parameter)} / 2")
    forms = [f"ad.fori_loop(0, 2, lambda _, z: {f}(z), {z})", f"ad.checkpoint({f})({z})"]
    return w.let(w.pick(*forms, f"ad.cond(xp.sum({z}).imag > 0.123, {f}, xp.conj, {z})"), z.shape)


def _changed(w, z):
    for _ in range(w.pick(1, 1, 2)):
        z = w.pick(*[_entry_by_entry] * 5, _product, _spectral, _spectral, _of_a_matrix, _looped)(w, z)
    return z


def between_reals(w, x):
    return _made_real(w, _changed(w, _made_complex(w, x)))


def of_a_field(w, x):
    """Derivatives of complex values in real arguments, under complex weights."""
    x, order = w.at_most(x, 6), min(w.order, w.pick(1, 2, 2))
    finish = lambda y: _changed(w, _made_complex(w, w.at_most(y, 3)))
    f, y = w.function([x.shape], finish, order=order, reverse=True)
    forms = [(f"ad.jacfwd({f})({x})", y.shape + x.shape), (f"ad.vjp({f}, {x})[1]({_weight(w, y.shape)})[0]", x.shape)]
    if order == 2:
        forms = [(f"ad.jacfwd(ad.jacfwd({f}))({x})", y.shape + x.shape * 2), (f"ad.laplacian({f})({x})", y.shape)]
    return _weighted(w, w.let(*w.pick(*forms)))


def in_a_complex_argument(w, x):
    z, holomorphic = _made_complex(w, w.at_most(x, 6)), w.chance(0.3)
    order = min(w.order, w.pick(1, 2)) if holomorphic else 1

    def body(w, z):
        # Other steps may read any value in scope, and take it to be real.
        w.scope[-1] = _made_real(w, z)
        if holomorphic:
            return _product(w, _entry_by_entry(w, _entry_by_entry(w, z, _HOLOMORPHIC), _HOLOMORPHIC))
        return _changed(w, w.let(f"{z} * {w.fit(w.body(w.scope[-1]), z.shape)}", z.shape))

    f, _ = w.function([z.shape], order=order, reverse=True, body=body)
    if holomorphic:
        name = "hessian" if order == 2 else w.pick("jacfwd", "jacrev")
        return _weighted(w, w.let(f"ad.{name}({f}, holomorphic=True)({z})", z.shape * (order + 1)))
    forms = [f"ad.grad(lambda z: xp.sum({f}(z)).imag)({z})", f"ad.jvp({f}, ({z},), ({_weight(w, z.shape)},))[1]"]
    forms = [(form, z.shape) for form in (*forms, f"ad.vjp({f}, {z})[1]({_weight(w, z.shape)})[0]")]
    return _weighted(w, w.let(*w.pick(*forms, (f"ad.jacrev(lambda z: {f}(z).real)({z})", z.shape * 2))))


def _weighted(w, block):
    if w.chance(0.6):
        block = w.let(f"{block} * {_weight(w, block.shape[w.random.randint(0, block.ndim) :])}", block.shape)
    if block.ndim and w.chance(0.7):
        axes = tuple(range(w.random.randrange(block.ndim), block.ndim))
        is_trace = block.ndim > 1 and w.chance(0.5)
        form = (
            (f"xp.trace({block}, 0, -2, -1)", block.shape[:-2])
            if is_trace
            else (f"xp.sum({block}, {axes})", block.shape[: axes[0]])
        )
        block = w.let(*form)
    return read_part(w, _made_real(w, block), 0.2)


def draw_complex(seed):
    w = Writer(seed, [smooth, combined, layer, rearranged], NESTING_STEPS)
    w.simple_steps += [between_reals] * 8
    w.nesting_steps += [if_order_is_left(of_a_field), if_order_is_left(in_a_complex_argument)] * 2
    w.source.needs_jax = True
    return write_nested(w)
