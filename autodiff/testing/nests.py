"""`check_grads`: each order is held to the numerical derivative of the order below it, in every nest of modes."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from autodiff.numpy.creation import zeros_like
from autodiff.testing.agreement import Result, check_agreement
from autodiff.testing.blame import described, find_culprit, is_made_of_parts, may_misstate, name_of, source_of
from autodiff.testing.comparison import Comparison
from autodiff.testing.differences import coordinate_scales
from autodiff.testing.expansion import check_expansion
from autodiff.testing.laws import broken, check_subject
from autodiff.testing.programs import ListFunction, TracedMap
from autodiff.testing.subjects import (
    FORWARD,
    REVERSE,
    FloatLeaves,
    Layout,
    Map,
    Settings,
    Subject,
    Vector,
    float_arguments,
    joined,
)
from autodiff.testing.verdicts import CannotJudgeError, GradientError, ResolutionWarning
from autodiff.tracing.errors import user_facing
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.tensor import Tensor
from autodiff.transforms.differentiation import grad, jvp, vjp
from prims.ir.graph import Node
from prims.ir.options import LimitError

MIXED = "mixed"
MODES = (FORWARD, REVERSE, MIXED)
# How the engine refuses a mode that a function does not have.
_LACKING = {FORWARD: "forward mode cannot pass", REVERSE: "has no reverse-mode derivative"}


@dataclass
class _Nest:
    """The user's function or a derivative of it. It takes the user's arrays, then its own tangent or cotangent."""

    function: ListFunction
    value: Callable[[Vector], Vector]
    point: Vector
    inputs: Layout
    outputs: Layout
    history: tuple[str, ...]
    gain: float = 1.0


class _View:
    """A derivative as a function of the user's arrays and its own weights, with the weights of the order below fixed.

    Its results for those earlier weights are left out, so that the nests do not grow in width.
    """

    def __init__(self, derivative: TracedMap, below: _Nest, size: int, mode: str) -> None:
        self._derivative, self._size, self._mode = derivative, size, mode
        self._earlier = below.point[size:]

    def _operands(self, point: Vector) -> list[Vector]:
        operands = [point[: self._size], self._earlier, point[self._size :]]
        return [*operands, np.zeros_like(self._earlier)] if self._mode == FORWARD else operands

    def jittered(self, rng: np.random.Generator | None, pinned: Sequence[Vector] | None = None) -> Map:
        derivative = self._derivative.jittered(rng, self._operands(*pinned) if pinned else None)
        return lambda point: derivative(*self._operands(point))[: None if self._mode == FORWARD else self._size]

    def __call__(self, point: Vector) -> Vector:
        return self.jittered(None)(point)


def _differentiated(nest: _Nest, mode: str) -> ListFunction:
    """Takes the nest's inputs, followed by a tangent for each of them or a cotangent for each output."""
    count = len(nest.inputs.names)

    def derivative(arrays: list[Tensor]) -> Any:
        if mode == FORWARD:
            return jvp(nest.function, (arrays[:count],), (arrays[count:],))[1]
        return vjp(nest.function, arrays[:count])[1](arrays[count:])[0]

    return derivative


def _along(function: ListFunction, mode: str, line: list[Tensor]) -> ListFunction:
    """The derivative along a line. In reverse mode the function has one output, which is a number."""

    def derivative(arrays: list[Tensor]) -> Any:
        if mode == FORWARD:
            return jvp(function, (arrays,), (line,))[1]
        return _dot(grad(lambda moved: function(moved)[0])(arrays), line)

    return derivative


def _dot(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    return [sum((x * y).sum() for x, y in zip(left, right))]


class _Checker:
    def __init__(self, f: Callable[..., Any], args: Any, modes: Sequence[str], settings: Settings) -> None:
        self.modes, self.settings = modes, settings
        self.arguments = float_arguments(args)
        layout, point = self.arguments.layout, joined(self.arguments.arrays)
        layouts: list[Layout] = []
        dtypes = [np.float64] * len(layout.names)

        def function(arrays: list[Tensor]) -> list[Tensor]:
            typed = [x if x.dtype == dtype else x.astype(dtype) for x, dtype in zip(arrays, dtypes)]
            outputs = FloatLeaves("the output", f(*self.arguments.filled(typed)))
            layouts.append(outputs.layout)
            return [as_tensor(y).astype(np.float64) for y in outputs.arrays]

        try:
            self.value = TracedMap(function, layout, point)
        except TypeError:
            # The function may insist on its own precision, as a loop does whose state starts as a float32 array.
            given = [getattr(x, "dtype", np.float64) for x in self.arguments.arrays]
            if given == dtypes:
                raise
            dtypes = given
            self.value = TracedMap(function, layout, point)
        self.root = _Nest(function, self.value, point, layout, layouts[0], ())
        self.results = [Result(0, "the function itself", self.value, layouts[0])]
        self._first: Comparison | None = None

    def check(self, order: int, laws: bool) -> None:
        nests = [self.root] if self.root.inputs.size and self.root.outputs.size else []
        for reached in range(1, order + 1):
            checked: list[_Nest] = []
            doubts: list[CannotJudgeError] = []
            for nest in nests:
                try:
                    checked += self._check_nest(nest, laws)
                except CannotJudgeError as error:
                    # Another mode may yet prove this order wrong.
                    doubts.append(error)
            smooth = not any(doubt.at_kink for doubt in doubts)
            if reached > 1 and nests and smooth and (doubts or may_misstate(self.value.traced)):
                self._check_expansion(reached)
            if doubts:
                raise doubts[0]
            if nests and not checked:
                raise CannotJudgeError(
                    f"cannot judge order {len(nests[0].history) + 1}: it does not exist in the modes {self.modes}. "
                    "A while_loop has no reverse mode, and a custom_vjp that is not linear has no forward mode"
                )
            nests = [nest for nest in checked if _goes_on(nest.history, checked)]
        if laws:
            check_agreement(self.results, self.settings)

    def _check_nest(self, nest: _Nest, laws: bool) -> list[_Nest]:
        """Check the derivatives of a nest, and return them."""
        count = len(self.arguments.arrays)
        subject = Subject(nest.value, {}, nest.point, nest.inputs, nest.outputs, count, nest.history, gain=nest.gain)
        derivatives: dict[str, TracedMap] = {}
        crash = None
        for mode in (FORWARD, REVERSE):
            if MIXED in self.modes or (mode in self.modes and set(nest.history) <= {mode}):
                try:
                    derivatives[mode] = self._trace(nest, mode)
                except (LimitError, MemoryError):
                    raise
                except Exception as error:
                    if _LACKING[mode] not in str(error):
                        crash = crash or (mode, error)
        subject.derivatives.update(derivatives)
        if list(derivatives) == [FORWARD] and nest.inputs.size > self.settings.probes > 1:
            with contextlib.suppress(TypeError, ValueError, NotImplementedError):
                subject.guide = self._trace(nest, REVERSE)
        comparison = check_subject(subject, self.settings, laws) if derivatives else None
        self._first = self._first or comparison
        if crash:
            details = f"  {type(crash[1]).__name__}: {crash[1]}"
            raise broken("cannot be computed", subject.order, subject.mode_name(crash[0]), details) from crash[1]
        deeper = []
        for mode, derivative in derivatives.items():
            assert comparison is not None
            if set(nest.history) <= {mode}:
                outputs = nest.outputs if mode == FORWARD else nest.inputs
                self.results.append(Result(subject.order, subject.mode_name(mode), derivative, outputs))
            deeper.append(self._deeper(nest, mode, derivative, comparison.balanced_weights(mode)))
        return deeper

    def _check_expansion(self, order: int) -> None:
        """One mode is enough, since a rule serves both."""
        assert self._first is not None
        for mode in self._first.subject.derivatives:
            cotangent = self._first.balanced_weights(REVERSE) if mode == REVERSE else None
            try:
                along = partial(self._trace_along(order, mode, cotangent), self.root.point)
            except (TypeError, ValueError):
                # The nests have told a mode that is lacking from one that is broken.
                continue
            return check_expansion(self._first, order, " over ".join([mode] * order), along, cotangent)

    def _trace_along(self, order: int, mode: str, cotangent: Vector | None) -> TracedMap:
        """Takes the point and a direction."""
        root, count = self.root, len(self.root.inputs.names)

        def derivative(arrays: list[Tensor]) -> Any:
            function = root.function
            if cotangent is not None:
                function = lambda moved: _dot(root.function(moved), root.outputs.split(cotangent))
            for _ in range(order):
                function = _along(function, mode, arrays[count:])
            return function(arrays[:count])

        return TracedMap(derivative, root.inputs + root.inputs, np.tile(root.point, 2))

    def _trace(self, nest: _Nest, mode: str) -> TracedMap:
        weights = nest.inputs if mode == FORWARD else nest.outputs
        point = np.concatenate([nest.point, self.settings.rng.uniform(0.5, 1.5, weights.size)])
        return TracedMap(_differentiated(nest, mode), nest.inputs + weights, point)

    def _deeper(self, nest: _Nest, mode: str, derivative: TracedMap, weights: Vector) -> _Nest:
        layout = self.arguments.layout
        count, order = len(layout.names), len(nest.history) + 1
        earlier, differentiated = nest.inputs.split(nest.point)[count:], _differentiated(nest, mode)

        def function(arrays: list[Tensor]) -> Any:
            held = [as_tensor(x) for x in earlier]
            if mode == FORWARD:
                return differentiated([*arrays[:count], *held, *arrays[count:], *map(zeros_like, held)])
            return differentiated([*arrays[:count], *held, *arrays[count:]])[:count]

        if mode == FORWARD:
            inputs = layout.renamed(f"the order-{order} tangent of {{}}")
            outputs = nest.outputs.renamed("the tangent of {}")
        else:
            inputs = nest.outputs.renamed("the cotangent of {}")
            outputs = layout.renamed(f"the order-{order} gradient in {{}}")
        point = np.concatenate([self.root.point, weights])
        view = _View(derivative, nest, layout.size, mode)
        gain = nest.gain * (weights.item() if weights.size == 1 else 1)
        return _Nest(function, view, point, layout + inputs, outputs, (*nest.history, mode), gain)

    def blame(self, error: GradientError, laws: bool) -> None:
        """Add the operator at fault to the report. If no rule is wrong and an operator is at a tie, there is none."""
        kinks: list[Node] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ResolutionWarning)
            culprits = self._culprits(self.results[0], error.order, laws and not error.path, kinks)
        blameless = error.path and (not culprits or is_made_of_parts(culprits[0]))
        step = coordinate_scales(self.root.point) * self.settings.rng.normal(size=self.root.point.shape) / 2**44
        if blameless and (kinks or self.value.is_at_tie(step)):
            tied = described(kinks[0]) if kinks else "a comparison or a sort"
            raise CannotJudgeError(
                f"cannot judge order {error.order} ({error.mode}): {tied} is at a tie or a kink, where the "
                "derivative is a convention. Check at a point beside it",
                at_kink=True,
            ) from None
        error.operator = name_of(culprits[0]) if culprits else None
        finding = "\n    and within its rule: ".join(map(described, culprits)) or "none fails when it is checked alone"
        if not culprits or is_made_of_parts(culprits[0]):
            # A loop's body is tried at one step only, so the fault may lie in any rule that it uses.
            used = dict.fromkeys(described(node) for node in self.value.traced.walk() if source_of(node))
            finding += "".join(f"\n  in use: {rule}" for rule in used)
        error.args = (f"{error}\n  operator at fault: {finding}",)

    def _culprits(self, result: Result, order: int, laws: bool, kinks: list[Node]) -> list[Node]:
        """The equation that fails at `order`, then the one in its derivative that fails an order lower, and so on."""
        failed: list[_Checker] = []

        def fails(node: Node, equation: Callable[..., Any], operands: Sequence[Any]) -> bool:
            checker = _Checker(equation, operands, self.modes, self.settings)
            try:
                checker.check(order, laws)
            except GradientError:
                failed.append(checker)
                return True
            except CannotJudgeError as doubt:
                kinks.extend([node] * doubt.at_kink)
            return False

        culprit = find_culprit(result.function.planned, result.arguments, len(result.function.layout.names), fails)
        if culprit is None:
            return []
        rules = [rule for rule in failed[-1].results if rule.order == 1 < order]
        return [culprit, *(self._culprits(rules[-1], order - 1, laws, []) if rules else [])]


def _goes_on(history: tuple[str, ...], others: Sequence[_Nest]) -> bool:
    """Of the 2^k nests, the pure and the alternating ones are differentiated further, or all if there are few."""
    switches = sum(map(operator.ne, history, history[1:]))
    return len(others) <= 4 or switches in (0, len(history) - 1)


@user_facing
def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[str] = MODES,
    laws: bool = True,
    rtol: float = 1e-6,
    probes: int = 32,
    seed: int = 0,
) -> None:
    """Check the derivatives of `f` at `args`, of every order up to `order`, in float64.

    Arguments and results are pytrees. Float leaves are differentiated, complex ones in both of their parts, and the
    others are held fixed. Raises `GradientError` for a wrong derivative, and `CannotJudgeError` at a kink or where
    rounding drowns the signal. Both are `AssertionError`s.

    modes: "forward" and "reverse" nest one mode in itself; "mixed" nests both in each other.
    laws: also check linearity, adjointness, that mixed partials commute, and that all ways of running `f` agree.
    rtol: the relative mismatch allowed in each entry, beyond the measured error of the numerical derivative.
    probes: up to this many entries are moved one by one; more are moved in this many groups of like size, or as
        many as keep small entries apart from large ones. With 1, each array is moved as a whole.
    seed: chooses the random directions.
    """
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if not modes or not set(modes) <= set(MODES):
        raise ValueError(f"check_grads: modes is {modes}; choose one or more of {', '.join(MODES)}")
    if operator.index(order) < 1:
        raise ValueError(f"check_grads: the order is {order}; it must be 1 or more")
    with jax.enable_x64(True), np.errstate(all="ignore"):
        checker = _Checker(f, args, modes, Settings(rtol, probes, np.random.default_rng(seed)))
        try:
            checker.check(order, laws)
        except GradientError as error:
            checker.blame(error, laws)
            raise
