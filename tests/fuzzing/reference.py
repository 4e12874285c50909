"""What a program's results should be, and how far rounding can move them."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

import autodiff as ad

ALL_OFF = dict.fromkeys(("planner", "simplify", "tiling", "layout", "fuse_reductions"), False)
# What passes unexamined, as a share of a result's largest entry. The narrow types get two roundings, because their sums
# are to be kept in float32.
TOLERANCES = {np.float64: 1e-9, np.float32: 2e-5, np.float16: 2 * 2.0**-10, jnp.bfloat16: 2 * 2.0**-7}
# Beyond that, an error may be this many times the largest that rounding was seen to cause, in so many tries.
MARGIN, SHAKES = 4, 8
# An allowance above this share of a result is no evidence of agreement.
TELLING = 0.25

AGREED, UNJUDGED = "agreed", "not judged"


class Disagreement(AssertionError):
    pass


def run_on_jax(source):
    compiled = jax.jit(source.on_jax(), compiler_options={"xla_backend_optimization_level": 0})
    return jax.tree.leaves(compiled(*source.arguments.values()))


def run_plainly(source):
    arguments = source.arguments.values()
    with ad.options(**ALL_OFF):
        return jax.tree.leaves(ad.make_program(source.on_engine(), "planned")(*arguments).interpret(*arguments))


def _wide(results):
    return [np.asarray(y).astype(np.float64) for y in results]


def _types(results):
    return [f"{y.dtype}{list(y.shape)}" for y in results]


class Reference:
    """JAX judges an import, a harmless twin judges a hazard, and the plain expansion judges all that they leave."""

    def __init__(self, source, plain):
        self.source, self.twin = source, source.harmless()
        is_import = source.runs_on_jax and source.mentions("from_jax(")
        self.run = run_on_jax if is_import else run_plainly
        self.is_independent = is_import or source.has_hazard
        results = self.run(self.twin) if self.is_independent else plain
        self.types, self.expected = _types(results), _wide(results)
        if plain is not None and _types(plain) == self.types:
            self.expected = [np.where(np.isfinite(y), y, other) for y, other in zip(self.expected, _wide(plain))]
        self.finite = [np.isfinite(y) for y in self.expected]
        self.sizes = np.maximum(self._gaps(self.expected, [0] * len(results)), source.unit)
        self.shaken_gaps = []

    @property
    def is_empty(self):
        return not any(finite.any() for finite in self.finite) and any(finite.size for finite in self.finite)

    def _gaps(self, these, those):
        """For each result, the largest difference among the entries that must be finite."""
        with np.errstate(all="ignore"):
            gaps = [np.abs(a - b)[finite].max(initial=0) for a, b, finite in zip(these, those, self.finite)]
        return np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)

    @cached_property
    def exact(self):
        return self.expected if self.source.precision is np.float64 else _wide(self.run(self.twin.widened()))

    def _rounding_errors(self):
        """The reference's own error, then that of float64 runs which err as its type does: kinks and conditioning."""
        yield self._gaps(self.expected, self.exact)
        for seed in range(SHAKES):
            if seed == len(self.shaken_gaps):
                twin = self.twin.widened().shaken(float(jnp.finfo(self.source.precision).eps), seed)
                self.shaken_gaps.append(self._gaps(_wide(self.run(twin)), self.exact))
            yield self.shaken_gaps[seed]

    def verdict(self, results):
        if _types(results) != self.types:
            raise Disagreement(f"other types: found {_types(results)}, expected {self.types}")
        found = _wide(results)
        gaps, allowed = self._gaps(found, self.expected), TOLERANCES[self.source.precision] * self.sizes
        if np.isinf(gaps).any():
            raise Disagreement(f"not finite: {self._worst(found, np.argmax(gaps))}")
        if (gaps <= allowed).all():
            return AGREED
        gaps, rounding = np.minimum(gaps, self._gaps(found, self.exact)), 0
        for errors in self._rounding_errors():
            rounding = np.maximum(rounding, errors)
            if (gaps <= allowed + MARGIN * rounding).all():
                return AGREED if (gaps <= TELLING * self.sizes).all() else UNJUDGED
        allowed = allowed + MARGIN * rounding
        at = np.argmax(gaps > allowed)
        raise Disagreement(f"wrong number: {self._worst(found, at)}, where rounding allows {allowed[at]:.1e}")

    def _worst(self, found, at):
        a, b = found[at][self.finite[at]], self.expected[at][self.finite[at]]
        entry = np.argmax(np.abs(a - b))
        return f"result {at} has {a[entry]:.10g} for {b[entry]:.10g}"
