"""A program as Python text, which runs on this engine or on JAX."""

from dataclasses import dataclass, field
from functools import reduce
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def _gradients(f, x):
    z = xp.copy(x) if isinstance(x, ad.Tensor) else ad.variable(x)
    return ad.gradients(f(z), z, allow_unused=True)


def _with_vjp(f, slopes):
    wrapped = ad.custom_vjp(f)
    wrapped.defvjp(lambda a, b: (wrapped(a, b), slopes(a, b)), lambda saved, g: tuple(g * slope for slope in saved))
    return wrapped


def _jax_with_vjp(f, slopes):
    """JAX has no forward mode for a backward rule, so it is given the transposed one."""
    wrapped = jax.custom_jvp(f)
    wrapped.defjvp(lambda p, t: (wrapped(*p), sum(map(jnp.multiply, slopes(*p), t))))
    return wrapped


def _on_grid(engine):
    rounded = engine.custom_jvp(lambda x: engine.numpy.round(x * 2) / 2)
    rounded.defjvp(lambda p, t: (rounded(*p), t[0]))
    return rounded


def _jax_taylor(f, x, v, order):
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


def _jax_hessian_diagonal(f):
    def diagonal(x):
        hessian = jax.hessian(f)(x)
        outer = hessian.shape[: hessian.ndim - 2 * x.ndim]
        return jnp.diagonal(hessian.reshape(*outer, x.size, x.size), 0, -2, -1).reshape(outer + x.shape)

    return diagonal


def _jax_derivative(f, *axes):
    if not axes:
        return f
    inner = _jax_derivative(f, *axes[1:])
    return lambda x: jax.jvp(inner, (x,), (np.eye(x.size)[axes[0]].reshape(x.shape),))[1]


_JAX = SimpleNamespace(
    **{name: getattr(jax.lax, name) for name in ("cond", "switch", "scan", "while_loop", "fori_loop", "stop_gradient")},
    **{name: getattr(jax, name) for name in ("grad", "value_and_grad", "jvp", "vjp", "linearize", "vmap", "jit")},
    **{name: getattr(jax, name) for name in ("jacfwd", "jacrev", "jacobian", "hessian", "checkpoint")},
    custom_jvp=jax.custom_jvp,
    custom_root=jax.lax.custom_root,
    hvp=lambda f, x, v: jax.jvp(jax.grad(f), (x,), (v,))[1],
    taylor=_jax_taylor,
    hessian_diagonal=_jax_hessian_diagonal,
    laplacian=lambda f: lambda x: _jax_hessian_diagonal(f)(x).sum(tuple(range(-x.ndim, 0))),
    derivative=_jax_derivative,
)
_JAX_UNROLLED = SimpleNamespace(**vars(_JAX) | {"scan": _unrolled_scan, "fori_loop": _unrolled_fori_loop})


@dataclass
class Source:
    """`lines` define `program`, which takes `arguments` and reads the `constants` and `operators` by name."""

    lines: list = field(default_factory=list)
    arguments: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    operators: dict = field(default_factory=dict)
    has_float32: bool = False
    has_false_rule: bool = False
    is_large: bool = False

    def _function(self, **names):
        names |= self.constants
        exec("\n".join(self.lines), names)
        return names["program"]

    def on_engine(self):
        helpers = {
            "gradients": _gradients,
            "only_where": lambda _, x: x,
            "with_vjp": _with_vjp,
            "on_grid": _on_grid(ad),
        }
        return self._function(ad=ad, xp=xp, **helpers, **self.operators)

    def on_jax(self):
        """The program, and whether it is all JAX's own: an operator that JAX lacks is borrowed from the engine."""
        found = {name: use.in_jax() for name, use in self.operators.items()}
        gradients = lambda f, x: jax.grad(lambda z: f(z).sum())(x)
        operators = {name: found[name] or use for name, use in self.operators.items()}
        # JAX lets the NaN of a discarded branch into gradients, so there it must not arise.
        only_where = lambda kept, x: jnp.where(kept, x, 1.0)
        helpers = {
            "gradients": gradients,
            "only_where": only_where,
            "with_vjp": _jax_with_vjp,
            "on_grid": _on_grid(jax),
        }
        engine = _JAX_UNROLLED if self.has_false_rule else _JAX
        return self._function(ad=engine, xp=jnp, **helpers, **operators), all(found.values())

    def __str__(self):
        arrays = [
            f"# {name}: {x.dtype}{list(x.shape)} {x.ravel()[:6].round(3)}{' ...' * (x.size > 6)}"
            for name, x in (self.arguments | self.constants).items()
        ]
        return "\n".join([*arrays, *[f"# {name}: {use}" for name, use in self.operators.items()], *self.lines])
