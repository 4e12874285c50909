"""Comparing one function's value, gradient and second derivatives with JAX's."""

import warnings
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import autodiff as ad
import autodiff.jax as aj
from autodiff.jax import fallback
from tests.sweep import points
from tests.sweep.catalogue import EXCUSED, way_to_call

AGREES, ONLY_REALS = "agrees", "takes no complex numbers"
FIRST_ORDER = "has only a first derivative in JAX, which agrees"
NO_FLOATS, NO_DERIVATIVE = "gives no floats", "has no derivative in JAX"

_QUICKLY = {"xla_backend_optimization_level": 0}
# Differences judge these: JAX is wrong at a tie, at a weight of zero and for Bessel functions at 0, leaks a tracer, and
# gives NaN.
_WRONG_IN_JAX = (
    "numpy.hypot",
    "numpy.i0",
    "numpy.kaiser",
    "scipy.special.i0",
    "scipy.special.i1",
    "scipy.special.logsumexp",
    "scipy.special.expn",
    "scipy.stats.poisson.entropy",
)
# On complex arguments, JAX's acosh has the wrong slope left of the imaginary axis, the transpose of a product with a
# real result loses an imaginary part, a sign has no derivative, and a Hermitian matrix is taken for symmetric.
_WRONG_ON_COMPLEX = (
    *("numpy.acosh", "numpy.arccosh", "lax.acosh", "nn.scaled_dot_general"),
    *("numpy.sign", "lax.sign", "scipy.linalg.solve"),
)
# Attention takes its softmax in float32, whatever it is given.
_TOLERANCES = {"nn.dot_product_attention": 1e-5, **dict.fromkeys(_WRONG_IN_JAX, 1e-6)}


def _inexact(tree):
    return [y for y in jax.tree.leaves(tree) if jnp.issubdtype(getattr(y, "dtype", int), jnp.inexact)]


def _scalar(call, xs):
    """Curved, so that a linear function has a second derivative too."""
    ys = [part for y in _inexact(call(*xs)) for part in ([y.real, y.imag] if jnp.iscomplexobj(y) else [y])]
    flat = jnp.concatenate([y.ravel() for y in ys])
    return (np.cos(np.arange(flat.size)) * (flat + 0.37) ** 2).sum()


def _in_reverse(lib, f, xs, vs):
    def gradient(xs):
        value, pull = lib.vjp(f, xs)
        return pull(jnp.ones_like(value))[0], value

    slope, pull, value = lib.vjp(gradient, xs, has_aux=True)
    return {"value": value, "gradient": slope, "Hv": pull(vs)[0]}


def _forward(lib, f, xs, vs):
    (value, slope), (_, curvature) = lib.jvp(lambda xs: lib.jvp(f, (xs,), (vs,)), (xs,), (vs,))
    return {"value": value, "slope": slope, "vHv": curvature}


def _first_order(lib, f, xs, _):
    return dict(zip(("value", "gradient"), lib.value_and_grad(f)(xs)))


def _mapped(call, *xs):
    return jax.vmap(call, -1)(*[jnp.stack([x, 0.9 * x], -1) for x in xs])


def _traced_by_jax(mode, f, *arguments):
    try:
        return jax.jit(partial(mode, jax, f)).trace(*arguments)
    except (NotImplementedError, ValueError, TypeError):
        return None


def _takes(call, arguments):
    """A function that warns of dropping an imaginary part does not."""
    with suppress(Exception), warnings.catch_warnings(action="error"):
        return bool(jax.eval_shape(call, *arguments) is not None)
    return False


def _planned(mode, f, *arguments):
    """On the interpreter, which saves compiling. Inside a nest an error is raised, and nothing goes to JAX."""
    with fallback.nesting():
        program = ad.make_program(ad.from_jax(partial(mode, aj, f)), "optimized")(*arguments)
    return program.interpret


def _flat(tree):
    return np.concatenate([np.ravel(y) for y in jax.tree.leaves(tree)])


def _compare(found, expected, tolerance, where):
    """Wherever JAX has a number."""
    for key in sorted(found.keys() & expected.keys()):
        ours, theirs = _flat(found[key]), _flat(expected[key])
        finite = np.isfinite(theirs)
        scale = max(np.abs(theirs[finite]).max(initial=0), 1)
        np.testing.assert_allclose(
            ours[finite], theirs[finite], tolerance, tolerance * scale, err_msg=f"{key} at {where}"
        )


def _with_directional(found, vs):
    """What reverse mode gives says what forward mode must."""
    pairs = {"gradient": "slope", "Hv": "vHv"}.items()
    with np.errstate(all="ignore"):
        return found | {new: (_flat(found[old]) @ _flat(vs)).real for old, new in pairs if old in found}


def _by_jax(traced, vs):
    run = traced.lower().compile(_QUICKLY)
    return lambda xs: _with_directional(run(xs, vs), vs)


def _by_differences(f, vs):
    steps, f = np.arange(-4, 5) * 1e-3, jax.jit(f, compiler_options=_QUICKLY)

    def expected(xs):
        values = np.array([f(tuple(x + step * v for x, v in zip(xs, vs))) for step in steps])
        if not np.isfinite(values).all():
            return {"value": np.nan}
        series = np.polynomial.Polynomial.fit(steps, values, 8)
        return {"value": values[4], "slope": series.deriv()(0), "vHv": series.deriv(2)(0)}

    return expected


def verdict(name, mapped=False, on_complex=False):
    """What became of the function, alone or under `jax.vmap`, on real or complex arguments. A disagreement raises."""
    if name in EXCUSED:
        return EXCUSED[name]
    found = way_to_call(name)
    assert found, f"jax.{name} needs a recipe or an excuse"
    call, names = found
    call = partial(_mapped, call) if mapped else call
    f, vs = partial(_scalar, call), points.direction(names, on_complex)
    example = points.point(names, "small", on_complex)
    if on_complex and not _takes(call, example):
        return ONLY_REALS
    if not _inexact(jax.eval_shape(call, *example)):
        return NO_FLOATS
    if name in _WRONG_IN_JAX + _WRONG_ON_COMPLEX * on_complex:
        modes, oracle = [_in_reverse, _forward], _by_differences(f, vs)
    else:
        for modes in ([_in_reverse, _forward], [_forward], [_first_order]):
            if traced := _traced_by_jax(modes[0], f, example, vs):
                break
        else:
            return NO_DERIVATIVE
        oracle = _by_jax(traced, vs)
    ours = [_planned(mode, f, example, vs) for mode in modes]
    compared = False
    for domain in points.SMOOTH if on_complex else points.DOMAINS:
        expected = oracle(xs := points.point(names, domain, on_complex))
        if np.isfinite(expected["value"]):
            compared |= np.isfinite(_flat(expected)).all()
            for run in ours:
                _compare(_with_directional(run(xs, vs), vs), expected, _TOLERANCES.get(name, 1e-8), f"{domain} {xs}")
    assert compared, f"jax.{name} needs a recipe within its domain"
    return FIRST_ORDER if modes == [_first_order] else AGREES
