"""What stands for `ad` when a program runs on JAX."""

from functools import reduce
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np


def _taylor(f, x, v, order):
    series = [lambda t: f(x + t * v)]
    for _ in range(order):
        series.append(lambda t, g=series[-1]: jax.jvp(g, (t,), (np.float64(1),))[1])
    return [g(np.float64(0)) for g in series]


def _unrolled_scan(f, carry, xs, reverse=False):
    """JAX's own forgets a custom rule after one reverse pass, which shows if the rule is not the true derivative."""
    if not len(xs):
        return jax.lax.scan(f, carry, xs)
    ys = [None] * len(xs)
    for at in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[at] = f(carry, xs[at])
    return carry, jnp.stack(ys)


def _unrolled_fori_loop(low, high, f, x):
    if not isinstance(high, int):
        return jax.lax.fori_loop(low, high, f, x)
    return reduce(lambda x, at: f(at, x), range(low, high), x)


def _hessian_diagonal(f):
    def diagonal(x):
        hessian = (jax.jacfwd(jax.jacfwd(f)) if jnp.iscomplexobj(jax.eval_shape(f, x)) else jax.hessian(f))(x)
        outer = hessian.shape[: hessian.ndim - 2 * x.ndim]
        return jnp.diagonal(hessian.reshape(*outer, x.size, x.size), 0, -2, -1).reshape(outer + x.shape)

    return diagonal


def _derivative(f, *axes):
    if not axes:
        return f
    inner = _derivative(f, *axes[1:])
    return lambda x: jax.jvp(inner, (x,), (np.eye(x.size)[axes[0]].reshape(x.shape),))[1]


JAX = SimpleNamespace(
    **{name: getattr(jax.lax, name) for name in ("cond", "switch", "scan", "while_loop", "fori_loop", "stop_gradient")},
    **{name: getattr(jax, name) for name in ("grad", "value_and_grad", "jvp", "vjp", "linearize", "vmap", "jit")},
    **{name: getattr(jax, name) for name in ("jacfwd", "jacrev", "jacobian", "hessian", "checkpoint")},
    custom_jvp=jax.custom_jvp,
    custom_root=jax.lax.custom_root,
    hvp=lambda f, x, v: jax.jvp(jax.grad(f), (x,), (v,))[1],
    taylor=_taylor,
    hessian_diagonal=_hessian_diagonal,
    laplacian=lambda f: lambda x: _hessian_diagonal(f)(x).sum(tuple(range(-x.ndim, 0))),
    derivative=_derivative,
    from_jax=lambda f: f,
)
JAX_UNROLLED = SimpleNamespace(**vars(JAX) | {"scan": _unrolled_scan, "fori_loop": _unrolled_fori_loop})
