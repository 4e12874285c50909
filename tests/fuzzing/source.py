"""A program as Python text, which runs on this engine or on JAX, and the twins that it is judged by."""

import copy
import re
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

import autodiff as ad
import autodiff.numpy as xp
from tests.fuzzing.jax_transforms import JAX, JAX_UNROLLED

NARROW_TYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": jnp.bfloat16}
# What `outer` means when JAX takes the outermost derivative, through our compiled code.
JAX_OUTSIDE = SimpleNamespace(
    **{
        name: lambda f, argnums, name=name: getattr(jax, name)(ad.jit(f), argnums)
        for name in ("grad", "value_and_grad", "jacfwd", "hessian")
    }
)
# A line that names a value. What lies on the grid is at a kink on purpose, and is exact.
_ROUNDED_LINE = re.compile(r"(v\d+) = (?!on_grid)(.*)  #")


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


def clipped(indices, size):
    """JAX's derivative of a scattered maximum ignores `mode="clip"`, so it is right only for indices in range."""
    return np.clip(indices, -size, size - 1)


# The names that mean one thing in a program, and something that cannot go wrong in its harmless twin.
_HAZARDS = {
    "only_where": lambda _, x: x,
    "zero_unless": lambda _, x: x,
    "across": lambda transform, f: transform(f),
    "deep_copy": copy.deepcopy,
    "left_to_clip": lambda indices, _: indices,
    "fixed_point": ad.custom_root,
    "sparse_jacobian": lambda f: ad.sparse_jacobian(f),
    "sparse_hessian": lambda f: ad.sparse_hessian(f),
    "filled": lambda matrix: xp.zeros(matrix.shape).at[matrix.rows, matrix.columns].add(matrix.data),
}


def _harmless_names(numpy):
    return {
        "only_where": lambda kept, x: numpy.where(kept, x, 1.0),
        "zero_unless": lambda kept, x: numpy.where(kept, x, 0.0),
        "across": lambda _, f: f,
        "deep_copy": lambda x: x,
        "left_to_clip": clipped,
        "sparse_jacobian": lambda f: lambda x: ad.jacfwd(f)(x).reshape(-1, x.size),
        "sparse_hessian": lambda f: lambda x: ad.hessian(f)(x).reshape(-1, x.size),
        "filled": lambda matrix: matrix,
        "fixed_point": lambda f, z, *_: ad.fori_loop(0, 12, lambda _, z: z - f(z), z),
    }


def _is_float(x):
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


@dataclass
class Source:
    """`lines` define `program`, which takes `arguments` and reads the `constants` and `operators` by name."""

    lines: list = field(default_factory=list)
    arguments: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    operators: dict = field(default_factory=dict)
    # Finite arrays for the arguments and constants that hold a NaN or an infinity which must not matter.
    stand_ins: dict = field(default_factory=dict)
    overrides: dict = field(default_factory=dict)
    # The coarsest type that it computes in, and the size of the terms that its results are made of.
    precision: type = np.float64
    unit: float = 1.0
    # Bytes of scratch memory under which it tiles.
    budgets: tuple = (64, 64, 300, 1500)
    has_false_rule: bool = False
    is_large: bool = False
    is_extreme: bool = False
    may_be_refused: bool = False
    runs_on_jax: bool = False
    # All ways of running it share conventions that only JAX can judge, so it goes there more often.
    needs_jax: bool = False

    def mentions(self, *texts):
        return any(text in line for line in self.lines for text in texts)

    @property
    def has_hazard(self):
        return bool(self.stand_ins) or self.mentions(*[f"{name}(" for name in _HAZARDS])

    @property
    def needs_float64(self):
        arrays = (self.arguments | self.constants).values()
        return self.mentions("float64") or any(x.dtype == np.float64 for x in arrays)

    def _with_arrays(self, change, overrides):
        arguments, constants = ({k: change(k, x) for k, x in d.items()} for d in (self.arguments, self.constants))
        return replace(self, arguments=arguments, constants=constants, overrides=self.overrides | overrides)

    def harmless(self):
        """The same results with nothing to mask, no transform's edge to cross and no implicit derivative."""
        return self._with_arrays(self.stand_ins.get, _harmless_names(xp))

    def widened(self):
        """The same numbers in, and float64 throughout."""
        widen = lambda _, x: x.astype(complex if np.iscomplexobj(x) else float) if _is_float(x) else x
        return self._with_arrays(widen, dict.fromkeys(NARROW_TYPES, np.float64))

    def shaken(self, size, seed):
        """With a random relative error of this size in each value that a line names."""
        noise = np.random.default_rng(seed)

        def shake(y):
            if not _is_float(y):
                return y
            errors = noise.normal(0, size, (2, *y.shape))
            relative, absolute = errors * np.exp(6j * noise.random(errors.shape)) if y.dtype.kind == "c" else errors
            return y * (1 + relative) + 0.1 * min(self.unit, 1) * absolute

        lines = [_ROUNDED_LINE.sub(r"\1 = shake(\2)  #", line) for line in self.lines]
        return replace(self, lines=lines, overrides=self.overrides | {"shake": shake})

    def _function(self, overrides, **names):
        jax_ad = JAX_UNROLLED if self.has_false_rule else JAX
        common = {"ad": jax_ad, "jax_ad": jax_ad, "jax": jax, "jnp": jnp, "lax": jax.lax, **NARROW_TYPES}
        names = common | names | self.constants | self.overrides | overrides
        exec("\n".join(self.lines), names)
        return names["program"]

    def on_engine(self, outer=ad):
        helpers = {"gradients": _gradients, "with_vjp": _with_vjp, "on_grid": _on_grid(ad), **_HAZARDS}
        return self._function({}, ad=ad, outer=outer, xp=xp, **helpers, **self.operators)

    def on_jax(self):
        """The program on JAX, where an operator that JAX lacks is borrowed from the engine."""
        gradients = lambda f, x: jax.grad(lambda z: f(z).sum())(x)
        operators = {name: use.in_jax() or use for name, use in self.operators.items()}
        helpers = {"gradients": gradients, "with_vjp": _jax_with_vjp, "on_grid": _on_grid(jax)}
        # JAX lets the NaN of a discarded branch into gradients, so there it must not arise.
        return self._function(_harmless_names(jnp), outer=jax, xp=jnp, **helpers, **operators)

    def __str__(self):
        first = lambda x: np.array2string(
            x.ravel()[:6].astype(complex if np.iscomplexobj(x) else float), precision=3, max_line_width=200
        )
        arrays = [
            f"# {name}: {x.dtype}{list(x.shape)} {first(x)}{' ...' * (x.size > 6)}"
            + ", with entries that are not finite" * (name in self.stand_ins)
            for name, x in (self.arguments | self.constants).items()
        ]
        return "\n".join([*arrays, *[f"# {name}: {use}" for name, use in self.operators.items()], *self.lines])
