"""Any other symmetric function of the values of a spectrum keeps its first derivative at a tie.

    in:  sum(exp(-(λ[:, None] - λ) ** 2))
    out: the same, where each λ has the slope vᵀ dA v for whichever vector v was returned

Symmetry is read off the program. Each entry gets a fingerprint of the expression that computes it: sums and products
are taken modulo a prime, so that their order does not matter, and every other operator scrambles its operands. A value
is symmetric if a swap and a cycle of the eigenvalues leave its fingerprints as they are.
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.kinds import Bilinear, Linear
from autodiff.derivatives.rule import rule_of
from autodiff.numpy.linalg.eigenpairs import values_with_slopes
from autodiff.smoothing.following import Follower
from autodiff.smoothing.terms import FACTORISATIONS
from prims.ir.graph import PICK, Node, Op, placeholder, substitute
from prims.ir.interpreter import constant_value, run_equation
from prims.ir.program import Program
from prims.ir.types import ArrayType, has_tangent
from prims.primitives import elementwise as ew, fourier
from prims.primitives.views import operand_axes, own_axes

# Sums of many products of two residues fit in 64 bits.
_PRIME = 2**26 - 5
_NOT_ON_INTEGERS = (fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft)
_MOST_ENTRIES = 2**20


class _Fingerprints(NamedTuple):
    spectrum: Node
    # As written, after a swap, and after a cycle.
    each: list[np.ndarray]


# A symmetric value as it was written, and with first derivatives. The next step keeps the one that is smoother.
either = Op("either", lambda written, _: written, pointwise=True)


def with_first_derivatives(node: Node, spectra: Iterable[Node]) -> Node:
    """For a node that is symmetric in the values of each spectrum."""
    return substitute([node], {own.results[0]: values_with_slopes(own) for own in spectra})[0]


def _scrambled(name: str, operands: Iterable[np.ndarray]) -> Any:
    mixed: Any = np.uint64(zlib.crc32(name.encode()))
    with np.errstate(over="ignore"):
        for x in operands:
            mixed = (mixed + np.asarray(x).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed >> np.uint64(16)) % _PRIME, np.int64)


def _moved(node: Node, operands: Sequence[np.ndarray]) -> Any:
    twin = node.op(*[placeholder(ArrayType(x.shape, x.dtype)) for x in operands], **node.params)
    return run_equation(twin, list(operands))[0] % _PRIME


class _Symmetry(Follower[_Fingerprints]):
    sources = FACTORISATIONS

    def __init__(self, offers: bool) -> None:
        super().__init__()
        self._offers = offers
        self._numbers: dict[Node, int] = {}

    def start(self, equation: Node) -> None:
        values = equation.results[0]
        if values.shape[-1] > 1 and values.size <= _MOST_ENTRIES:
            own, rest = self._of_any_value(values), range(2, values.shape[-1])
            self.forms[values] = _Fingerprints(equation, [own, own[..., [1, 0, *rest]], np.roll(own, 1, -1)])

    def _of_any_value(self, node: Node) -> Any:
        if (known := constant_value(node)) is not None and known.dtype.kind != "c":
            numbers = known.astype(np.float64)
            return np.where(np.isin(numbers, (0, 1)), numbers == 1, _scrambled("", [numbers.view(np.uint64)]))
        if operand_axes(node, own_axes(node)) is not None:
            return _moved(node, [self._of_any_value(node.inputs[0])])
        number = self._numbers.setdefault(node, len(self._numbers))
        return _scrambled(str(number), [np.arange(node.size).reshape(node.shape)])

    def replacement(self, node: Node) -> Node:
        spectrum = next((self.forms[x].spectrum for x in node.inputs if x in self.forms), None)
        if spectrum is None or any(x.size > _MOST_ENTRIES for x in (node, *node.inputs)):
            return node
        if node.op in _NOT_ON_INTEGERS or not (node.op.pointwise or isinstance(rule_of(node.op), Linear | Bilinear)):
            return node
        columns: list[list[Any]] = []
        for x in node.inputs:
            if x in self.forms and self.forms[x].spectrum is spectrum:
                columns.append(self.forms[x].each)
            elif not node.op.pointwise and not has_tangent(x.dtype):
                columns.append([constant_value(x)] * 3)
            else:
                columns.append([None if spectrum in self.reaching(x) else self._of_any_value(x)] * 3)
        if any(column[0] is None for column in columns):
            return node
        each = [_fingerprints(node, operands) for operands in zip(*columns)]
        if all(np.array_equal(each[0], other) for other in each[1:]):
            smoother = with_first_derivatives(node, [spectrum])
            result = either(node, smoother) if self._offers else smoother
            self.reach_like(result, smoother)
            return result
        self.forms[node] = _Fingerprints(spectrum, each)
        return node


def _fingerprints(node: Node, operands: Sequence[np.ndarray]) -> Any:
    if not node.op.pointwise or node.op in (ew.add, ew.sub, ew.neg, ew.mul):
        return _moved(node, operands)
    if node.op is ew.select and not node.inputs[0].level:
        return np.where(operands[0] == 1, *operands[1:])
    if node.op is ew.div:
        return operands[0] * _scrambled("reciprocal", operands[1:]) % _PRIME
    name, exponent = f"{node.op.name}{sorted(node.params.items())}", node.params.get("exponent")
    if exponent == 2:
        return operands[0] ** 2 % _PRIME
    is_even = node.op is ew.cos or (isinstance(exponent, int) and not exponent % 2)
    return _scrambled(name, [operands[0] ** 2 % _PRIME] if is_even else operands)


def offer_first_derivatives(program: Program, active: Sequence[bool]) -> Program:
    """Once parts of a symmetric value have been rewritten, its symmetry no longer shows."""
    return _Symmetry(offers=True).run(program, active)


def keep_first_derivatives(program: Program, active: Sequence[bool]) -> Program:
    # One pass follows one spectrum through each value.
    while (changed := _Symmetry(offers=False).run(program, active)) != program:
        program = changed
    return program


def with_slopes_as_in_jax(program: Program) -> Program:
    """Values that leave for JAX as they are keep their first derivatives, which JAX's own have too."""
    leaving = [
        y.op is PICK and y.inputs[0].op.name in FACTORISATIONS and not y.params["index"] for y in program.outputs
    ]
    outputs = [values_with_slopes(y.inputs[0]) if flag else y for y, flag in zip(program.outputs, leaving)]
    return Program(program.inputs, outputs) if any(leaving) else program
