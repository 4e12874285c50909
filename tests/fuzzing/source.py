"""A program as Python text, which runs on this engine or on JAX."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def _gradients(f, x):
    z = xp.copy(x) if isinstance(x, ad.Tensor) else ad.variable(x)
    return ad.gradients(f(z), z, allow_unused=True)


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
    hessian_diagonal=_jax_hessian_diagonal,
    laplacian=lambda f: lambda x: _jax_hessian_diagonal(f)(x).sum(tuple(range(-x.ndim, 0))),
    derivative=_jax_derivative,
)


@dataclass
class Source:
    """`lines` define `program`, which takes `arguments` and reads the `constants` and `operators` by name."""

    lines: list = field(default_factory=list)
    arguments: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    operators: dict = field(default_factory=dict)

    def _function(self, **names):
        names |= self.constants
        exec("\n".join(self.lines), names)
        return names["program"]

    def on_engine(self):
        return self._function(ad=ad, xp=xp, gradients=_gradients, only_where=lambda _, x: x, **self.operators)

    def on_jax(self):
        """The program, and whether it is all JAX's own: an operator that JAX lacks is borrowed from the engine."""
        found = {name: use.in_jax() for name, use in self.operators.items()}
        gradients = lambda f, x: jax.grad(lambda z: f(z).sum())(x)
        operators = {name: found[name] or use for name, use in self.operators.items()}
        # JAX lets the NaN of a discarded branch into gradients, so there it must not arise.
        only_where = lambda kept, x: jnp.where(kept, x, 1.0)
        return self._function(ad=_JAX, xp=jnp, gradients=gradients, only_where=only_where, **operators), all(
            found.values()
        )

    def __str__(self):
        arrays = [
            f"# {name}: {x.dtype}{list(x.shape)} {x.ravel()[:6].round(3)}{' ...' * (x.size > 6)}"
            for name, x in (self.arguments | self.constants).items()
        ]
        return "\n".join([*arrays, *[f"# {name}: {use}" for name, use in self.operators.items()], *self.lines])
