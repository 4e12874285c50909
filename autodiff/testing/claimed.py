"""`check_derivative`: checking a JAX or NumPy function against a derivative that is given as a callable."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from autodiff.testing.expansion import check_expansion
from autodiff.testing.laws import broken, check_subject
from autodiff.testing.subjects import (
    FORWARD,
    REVERSE,
    FloatLeaves,
    Map,
    Settings,
    Subject,
    Vector,
    float_arguments,
    is_complex_leaf,
    is_float_leaf,
    joined,
)
from autodiff.testing.verdicts import CannotJudgeError, GradientError
from autodiff.tracing.errors import user_facing
from autodiff.tracing.sources import defined_at
from prims.ir.types import Shape

Function = Callable[..., Any]
FORMS = ("jacobian", "elementwise", "jvp", "vjp")


def _conjugated(tree: Any) -> Any:
    """As in JAX, a cotangent is the conjugate of the one that the real and imaginary parts have."""
    return jax.tree.map(lambda x: x.conjugate() if is_complex_leaf(x) else x, tree)


def _like(leaves: FloatLeaves, vector: Vector) -> Any:
    """The pytree with new values. They are copies, in the kind of array that was given."""
    pairs = zip(leaves.layout.split(vector), leaves.arrays)
    return leaves.filled([jax.numpy.array(x) if isinstance(old, jax.Array) else x.copy() for x, old in pairs])


class _Claim:
    """`derivative` as the claimed derivative of `function`, which is the derivative of order `order - 1`."""

    def __init__(self, function: Function, derivative: Function, arguments: FloatLeaves, form: str, order: int) -> None:
        self.function, self.derivative, self.arguments = function, derivative, arguments
        self.form, self.order, self.point = form, order, joined(arguments.arrays)
        name = "the output" if order == 1 else f"the order-{order - 1} derivative"
        self.outputs = FloatLeaves(name, function(*_like(arguments, self.point)))
        self._latest: tuple[bytes, list[np.ndarray]] = (b"", [])

    def subject(self) -> Subject:
        inputs, outputs = self.arguments.layout, self.outputs.layout
        # Rows of a Jacobian show which of many entries are small, and so need directions of their own.
        by_rows = self.form == "vjp" or (self.form == "jacobian" and outputs.size < inputs.size)
        derivatives: dict[str, Map] = {REVERSE: self._pull} if by_rows else {FORWARD: self._push}
        history = (self.form,) * (self.order - 1)
        return Subject(
            self._value,
            derivatives,
            self.point,
            inputs,
            outputs,
            len(inputs.names),
            history,
            self.form,
            guide=self._pull if self.form == "jacobian" else None,
        )

    def _value(self, point: Vector) -> Vector:
        try:
            leaves = jax.tree.leaves(self.function(*_like(self.arguments, point)))
        except Exception:
            # It worked at the point itself, so this step has left the domain.
            return np.full(self.outputs.layout.size, np.nan)
        results = [leaves[at] for at in self.outputs.positions]
        if any(np.iscomplexobj(y) > flag for y, flag in zip(results, self.outputs.are_complex)):
            return np.full(self.outputs.layout.size, np.nan)
        return joined(self.outputs.parts(results))

    def _arrays(self, result: Any, shapes: Sequence[Shape], *, broadcast: bool = False) -> list[np.ndarray]:
        """The arrays of a claimed derivative. Placeholders for integer leaves are left out."""
        leaves = jax.tree.leaves(result)
        if len(leaves) != len(shapes):
            leaves = [leaf for leaf in leaves if is_float_leaf(leaf)]
        found = [np.shape(leaf) for leaf in leaves]
        if len(found) != len(shapes) or any(a != b and not (broadcast and not a) for a, b in zip(found, shapes)):
            details = f'  returned: {found}\n  expected: {list(shapes)}, for form="{self.form}"'
            raise broken("has the wrong shapes", self.order, self.form, details)
        return [
            np.broadcast_to(np.asarray(leaf, np.complex128 if np.iscomplexobj(leaf) else np.float64), shape)
            for leaf, shape in zip(leaves, shapes)
        ]

    def as_blocks(self, result: Any) -> list[np.ndarray]:
        """One real block per part of an output and, within that, per part of an argument."""
        elementwise, inputs = self.form == "elementwise", self.arguments.shapes
        shapes = [y if elementwise else y + x for y in self.outputs.shapes for x in inputs]
        given, blocks = iter(self._arrays(result, shapes, broadcast=elementwise)), []
        for is_complex in self.outputs.are_complex:
            # Along the imaginary part, the slope is i times as large.
            pairs = [(next(given), flag) for flag in self.arguments.are_complex]
            row = [slope for block, flag in pairs for slope in ((block, 1j * block) if flag else (block,))]
            blocks += [slope.real for slope in row] + [slope.imag for slope in row if is_complex]
        return blocks

    def _blocks(self, point: Vector) -> list[np.ndarray]:
        if self._latest[0] != point.tobytes():
            self._latest = point.tobytes(), self.as_blocks(self.derivative(*_like(self.arguments, point)))
        return self._latest[1]

    def _push(self, point: Vector, tangent: Vector) -> Vector:
        if self.form == "jvp":
            result = self.derivative(_like(self.arguments, point), _like(self.arguments, tangent))
            return joined(self.outputs.parts(self._arrays(result, self.outputs.shapes)))
        return self.applied(self._blocks(point), tangent)

    def applied(self, blocks: Sequence[np.ndarray], tangent: Vector) -> Vector:
        """The product with a tangent, of arrays that are laid out as this derivative is."""
        if self.form == "jacobian":
            return _times(self._matrix(blocks), tangent).sum(axis=1)  # type: ignore[no-any-return]
        given, directions = iter(blocks), self.arguments.layout.split(tangent)
        return joined([sum(_times(next(given), v) for v in directions) for _ in self.outputs.arrays])

    def along(self, below: Sequence["_Claim"], direction: Vector) -> Vector:
        """This derivative along a line, given the claims of all lower orders."""
        result, outputs = self._push(self.point, direction), self.outputs
        for claim in reversed(below):
            result, outputs = claim.applied(claim.as_blocks(_like(outputs, result)), direction), claim.outputs
        return result

    def _pull(self, point: Vector, cotangent: Vector) -> Vector:
        if self.form == "jacobian":
            return _times(self._matrix(self._blocks(point)).T, cotangent).sum(axis=1)  # type: ignore[no-any-return]
        result = self.derivative(_like(self.arguments, point), _conjugated(_like(self.outputs, cotangent)))
        return joined(self.arguments.parts(_conjugated(self._arrays(result, self.arguments.shapes))))

    def _matrix(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        given, rows, columns = iter(blocks), self.outputs.layout.spans, self.arguments.layout.spans
        return np.block([[next(given).reshape(len(y), len(x)) for x in columns] for y in rows])


def _times(derivatives: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An entry without weight adds nothing, so that a NaN is reported where it is."""
    return np.where(weights == 0, 0, derivatives * weights)


def _check_chain(chain: Sequence[Function], arguments: FloatLeaves, form: str, settings: Settings) -> None:
    below = [_Claim(chain[0], chain[1], arguments, form, 1)]
    if not arguments.layout.size or not below[0].outputs.layout.size:
        return
    first = check_subject(below[0].subject(), settings, laws=form in ("jvp", "vjp"))
    for order in range(2, len(chain)):
        claim, doubt = _Claim(chain[order - 1], chain[order], arguments, form, order), None
        try:
            check_subject(claim.subject(), settings, laws=False)
        except CannotJudgeError as error:
            if error.at_kink:
                raise
            doubt = error
        check_expansion(first, order, form, partial(claim.along, below))
        if doubt:
            raise doubt
        below.append(claim)


@user_facing
def check_derivative(
    f: Function,
    derivative: Function | Sequence[Function],
    args: Sequence[Any],
    *,
    form: str = "jacobian",
    rtol: float = 1e-6,
    probes: int = 32,
    seed: int = 0,
) -> None:
    """Check that `derivative` is that of `f` at `args`. They may be written in JAX, NumPy or plain Python.

    The derivative is in all float leaves of `args`, which are passed in float64. `form` says how it is called:

    "jacobian": `derivative(*args)` is laid out as `jax.jacobian`'s result is; for a scalar `f`, it is the gradient.
    "elementwise": `derivative(*args)` gives, for each argument, the partial derivatives in the shape of the output.
    "jvp": `derivative(args, tangents)` gives the output's tangent.
    "vjp": `derivative(args, cotangent)` gives the arguments' cotangents.

    Complex numbers follow JAX: the gradient in x + iy is ∂/∂x - i ∂/∂y, and a Jacobian of complex results in complex
    arguments claims that `f` is holomorphic.

    In the first two forms, a list of callables stands for the orders 1, 2, and so on. The rest is as in `check_grads`.
    """
    if form not in FORMS:
        raise ValueError(f"check_derivative: there is no form {form!r}; choose from {', '.join(FORMS)}")
    chain = [f, *derivative] if isinstance(derivative, Sequence) else [f, derivative]
    if len(chain) < 2 or not all(map(callable, chain)):
        raise TypeError("check_derivative: expected a function and its derivative: check_derivative(f, df, (x,))")
    if form in ("jvp", "vjp") and len(chain) > 2:
        raise ValueError(f"check_derivative: a {form} is checked one order at a time; pass it as `f` for the next")
    settings = Settings(rtol, probes, np.random.default_rng(seed))
    with jax.enable_x64(True), np.errstate(all="ignore"):
        arguments = float_arguments(args)
        try:
            _check_chain(chain, arguments, form, settings)
        except GradientError as error:
            error.args = (f"{error}\n  the derivative is at {defined_at(chain[error.order])}",)
            raise
