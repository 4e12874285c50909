"""Valid calls of every operator, drawn from its record, and what stands for each in JAX."""

from dataclasses import dataclass
from functools import cache, reduce

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings

import autodiff as ad
from tests.records import RECORDS
from tests.support.comparing import interpreted
from tests.support.records import Call, Record

CALLS_PER_RECORD = 8
BY_NAME = {record.name: record for record in RECORDS}
# JAX has a function of this name, with other conventions.
DIFFERENT_IN_JAX = {
    "gelu": "approximates by default",
    "fmax": "gives a tie's slope to one operand",
    "fmin": "gives a tie's slope to one operand",
    "gammainc": "has one derivative in the shape",
    "gammaincc": "has one derivative in the shape",
    "betaln": "has wrong second derivatives at equal arguments",
    "nextafter": "has no derivative",
    "linalg.matrix_rank": "takes rtol as an absolute cut-off",
    "linalg.cholesky": "averages the two triangles",
    "linalg.eigvalsh": "averages the two triangles",
}
# JAX convolves booleans as numbers, and gives other results for an integer division by zero.
DIFFERENT_WITHOUT_FLOATS = {"convolve", "correlate", "floor_divide", "divmod"}


def _as_real(y):
    return y.real + 0.7 * y.imag if y.dtype.kind == "c" else y


@dataclass
class Use:
    """One call of an operator, as a function of the call's arrays that gives a list of float64 arrays."""

    record: Record
    call: Call

    def through(self, operator):
        function = self.call.of_arrays(operator)
        return lambda *arrays: [_as_real(y).astype(np.float64) for y in jax.tree.leaves(function(*arrays))]

    def __call__(self, *arrays):
        return self.through(self.record.operator)(*arrays)

    def __str__(self):
        known = jax.tree.map(lambda leaf: ... if isinstance(leaf, np.ndarray) else leaf, self.call.args)
        return f"{self.record.name}{known} {self.call.kwargs or ''}".replace("Ellipsis", "_")

    def in_jax(self):
        """The same call of JAX's operator, or `None` if JAX has none that takes it."""
        if self.record.function or self.record.name in DIFFERENT_IN_JAX:
            return None
        if self.record.name in DIFFERENT_WITHOUT_FLOATS and all(x.dtype.kind != "f" for x in self.call.arrays):
            return None
        for module in (jnp, jax.nn, jax.scipy.special):
            try:
                function = self.through(reduce(getattr, self.record.name.split("."), module))
                found = jax.eval_shape(function, *self.call.arrays)
            except (AttributeError, TypeError, ValueError, IndexError, NotImplementedError):
                continue
            if [y.shape for y in found] == result_shapes(self, *self.call.arrays):
                return function
        return None


def result_shapes(function, *arrays):
    shapes = []
    ad.make_program(lambda *xs: shapes.extend(y.shape for y in function(*xs)) or (), "traced")(*arrays)
    return shapes


@cache
def drawn_calls(name):
    calls = []

    @seed(0)
    @settings(
        max_examples=CALLS_PER_RECORD,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(BY_NAME[name].calls)
    def collect(call):
        calls.append(call)

    collect()
    return calls


@cache
def uses(name):
    """Each use of an operator with the shapes of its results. Edges count where all is finite and can be traced."""
    record = BY_NAME[name]
    found = []
    for call in [*drawn_calls(name), *record.edges]:
        use = Use(record, call)
        results = interpreted(use, *call.arrays)
        if results and all(np.isfinite(x).all() for x in (*call.arrays, *results)):
            found.append((use, [y.shape for y in results]))
    return found


@cache
def ranges_if_broadcasting(name):
    """For an operator that takes float arrays of any shapes that broadcast, the range of each. Otherwise `None`."""
    calls = drawn_calls(name)
    count = len(calls[0].args)
    is_float = lambda x: isinstance(x, np.ndarray) and x.dtype.kind == "f"
    if not count or not all(len(c.args) == count and all(map(is_float, c.args)) and not c.kwargs for c in calls):
        return None
    for shapes in ([()] * count, [(0, 2)] * count, [(2, 1, 3), (4, 1), (3,)][:count], [(2,)] * count):
        try:
            if result_shapes(Use(BY_NAME[name], calls[0]), *map(np.ones, shapes)) != [np.broadcast_shapes(*shapes)]:
                return None
        except (TypeError, ValueError, IndexError):
            return None
    entries = [np.concatenate([call.args[at].ravel() for call in calls]) for at in range(count)]
    return [(float(x.min()), float(x.max())) for x in entries]
