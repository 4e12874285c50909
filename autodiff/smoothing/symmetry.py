"""Any other symmetric function of the values of a spectrum keeps its first derivative at a tie.

    in:  sum(exp(-(λ[:, None] - λ) ** 2))
    out: the same, where each λ has the slope vᵀ dA v for whichever vector v was returned

Symmetry is read off the program. Each entry gets a fingerprint of the expression that computes it: sums and products
are taken modulo a prime, so that their order does not matter, and every other operator scrambles its operands. A value
is symmetric if a swap and a cycle of the eigenvalues leave its fingerprints as they are.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.kinds import Bilinear, Linear
from autodiff.derivatives.rule import rule_of
from autodiff.numpy.linalg.eigenpairs import values_with_slopes
from autodiff.smoothing.following import Follower
from autodiff.smoothing.terms import FACTORISATIONS, size_of
from prims.ir.graph import PICK, Node, Op, placeholder, substitute
from prims.ir.interpreter import constant_value, run_equation
from prims.ir.program import Program
from prims.ir.types import ArrayType, has_tangent, is_complex, is_key
from prims.primitives import elementwise as ew, fourier
from prims.primitives.control import scan, while_
from prims.primitives.views import operand_axes, own_axes

# Sums of many products of two residues fit in 64 bits.
_PRIME = 2**26 - 5
_NOT_ON_INTEGERS = (fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft)
_MOST_ENTRIES = 2**20


# Fingerprints as written, after a swap, and after a cycle.
Column = list[np.ndarray]


class _Fingerprints(NamedTuple):
    spectrum: Node
    each: Column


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

    def __init__(self, offers: bool, in_loops: bool = False) -> None:
        super().__init__()
        self._offers, self._in_loops = offers, in_loops
        self._numbers: dict[Node, int] = {}

    def start(self, equation: Node) -> None:
        values = equation.results[0]
        if values.shape[-1] > 1 and values.size <= _MOST_ENTRIES:
            self.forms[values] = _Fingerprints(equation, _permuted(self._of_any_value(values)))

    def _of_any_value(self, node: Node) -> Any:
        if not (is_key(node.dtype) or is_complex(node.dtype)) and (known := constant_value(node)) is not None:
            numbers = known.astype(np.float64)
            return np.where(np.isin(numbers, (0, 1)), numbers == 1, _scrambled("", [numbers.view(np.uint64)]))
        if operand_axes(node, own_axes(node)) is not None:
            return _moved(node, [self._of_any_value(node.inputs[0])])
        number = self._numbers.setdefault(node, len(self._numbers))
        return _scrambled(str(number), [np.arange(node.size).reshape(node.shape)])

    def _column(self, x: Node, spectrum: Node) -> Column | None:
        if x in self.forms and self.forms[x].spectrum is spectrum:
            return self.forms[x].each
        return None if spectrum in self.reaching(x) or x.size > _MOST_ENTRIES else [self._of_any_value(x)] * 3

    def _settled(self, node: Node, spectrum: Node, each: Column) -> Node:
        if not _is_fixed(each):
            self.forms[node] = _Fingerprints(spectrum, each)
            return node
        smoother = with_first_derivatives(node, [spectrum])
        result = either(node, smoother) if self._offers else smoother
        self.reach_like(result, smoother)
        return result

    def _spectrum_of(self, node: Node) -> Node | None:
        return next((self.forms[x].spectrum for x in node.inputs if x in self.forms), None)

    def replacement(self, node: Node) -> Node:
        if (spectrum := self._spectrum_of(node)) is None:
            return node
        each = _derived(node, lambda x: self._column(x, spectrum))
        return node if each is None else self._settled(node, spectrum, each)

    def across(self, node: Node) -> Sequence[Node]:
        """A loop that treats the values alike in one step does so in all. Its number of steps has no derivative."""
        is_loop = node.op is scan or (node.op is while_ and not node.params["test"].outputs[0].shape)
        if not self._in_loops or not is_loop or (spectrum := self._spectrum_of(node)) is None:
            return node.results
        body, consts, size = node.params["body"], node.params["consts"], size_of(spectrum)
        count = consts + node.params.get("carries", len(node.inputs) - consts)
        given: list[Any] = [self._column(x, spectrum) for x in node.inputs]
        if any(each is None for each in given) or not all(map(_is_fixed, given[count:])):
            return node.results

        def as_any(x: Node, moves: bool) -> Column:
            return _permuted(self._of_any_value(x)) if moves else [self._of_any_value(x)] * 3

        def fits(each: Column | None, moves: bool) -> bool:
            if each is None or (moves and each[0].shape[-1:] != (size,)):
                return False
            return _are_equal(each, _permuted(each[0])) if moves else _is_fixed(each)

        # A carry either moves with the values along its last axis, or stays as it is.
        moving = [fits(each, True) for each in given[consts:count]]
        inputs = [as_any(x, moves) for x, moves in zip(body.inputs[consts:], chain(moving, repeat(False)))]
        found = self._of_outputs(body, [*given[:consts], *inputs])
        if not all(map(fits, given[consts:], moving)) or not all(map(fits, found, moving)):
            return node.results
        results = list(node.results)
        for at, (y, each) in enumerate(zip(node.results, found)):
            moves = moving[at] if at < len(moving) else not fits(each, False)
            if has_tangent(y.dtype) and y.size <= _MOST_ENTRIES and (not moves or fits(each, True)):
                results[at] = self._settled(y, spectrum, as_any(y, moves))
                self.replacements += results[at] is not y
        return results

    def _of_outputs(self, body: Program, inputs: Sequence[Column]) -> list[Column | None]:
        known: dict[Node, Column | None] = dict(zip(body.inputs, inputs))
        for node in body.nodes:
            each = _derived(node, known.__getitem__) if node.level and not node.op.multiple else None
            if each is None and node.size <= _MOST_ENTRIES and all(_is_fixed(known[x]) for x in node.inputs):
                each = [np.zeros(()) if node.op.multiple else self._of_any_value(node)] * 3
            known[node] = each
        return [known[y] for y in body.outputs]


def _permuted(own: np.ndarray) -> Column:
    return [own, own[..., [1, 0, *range(2, own.shape[-1])]], np.roll(own, 1, -1)]


def _are_equal(these: Column, those: Column) -> bool:
    return all(map(np.array_equal, these, those))


def _is_fixed(each: Column | None) -> bool:
    return each is not None and _are_equal(each, each[:1] * 3)


def _derived(node: Node, column_of: Callable[[Node], Column | None]) -> Column | None:
    """The fingerprints of an equation from those of its operands."""
    if any(x.size > _MOST_ENTRIES for x in (node, *node.inputs)) or node.op in _NOT_ON_INTEGERS:
        return None
    if not (node.op.pointwise or isinstance(rule_of(node.op), Linear | Bilinear)):
        return None
    columns: list[Any] = [
        column_of(x) if node.op.pointwise or has_tangent(x.dtype) else [constant_value(x)] * 3 for x in node.inputs
    ]
    if any(column is None or column[0] is None for column in columns):
        return None
    return [_fingerprints(node, operands) for operands in zip(*columns)]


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


def keep_first_derivatives(program: Program, active: Sequence[bool], in_loops: bool = False) -> Program:
    if in_loops and not any(node.op in (scan, while_) for node in program.nodes):
        return program
    # One pass follows one spectrum through each value.
    while (changed := _Symmetry(offers=False, in_loops=in_loops).run(program, active)) != program:
        program = changed
    return program


def with_slopes_as_in_jax(program: Program) -> Program:
    """Values that leave for JAX as they are keep their first derivatives, which JAX's own have too."""
    leaving = [
        y.op is PICK and y.inputs[0].op.name in FACTORISATIONS and not y.params["index"] for y in program.outputs
    ]
    outputs = [values_with_slopes(y.inputs[0]) if flag else y for y, flag in zip(program.outputs, leaving)]
    return Program(program.inputs, outputs) if any(leaving) else program
