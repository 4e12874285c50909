"""Terms that are summed over eigenpairs go in. The same value comes out, as a function of the whole matrix.

    in:  Σ f(λᵢ) V[r, i] V[s, i], or Σ f(σᵢ)
    out: f(A)[r, s], or the trace of f(P) for the polar decomposition A = Q P

Eigenpairs that a term leaves out get the weight 0. The result is smooth as long as values that tie have equal weights.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from autodiff import numpy as xp
from autodiff.numpy.linalg.divided_differences import Points, is_nonzero_at_zero
from autodiff.numpy.linalg.eigenpairs import resolution
from autodiff.numpy.linalg.linear_maps import without_derivative
from autodiff.numpy.linalg.matrices import adjoint, factors, held
from autodiff.numpy.linalg.polar_factors import polar_factors
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.numpy.linalg.spectral_functions import Diagonal, diagonalized, matrix_function, spectral_sum
from autodiff.smoothing.even_functions import without_root
from autodiff.smoothing.terms import INDEX, Labels, Part, Term, combined, positions, promoted, size_of
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.interpreter import constant_value
from prims.ir.program import Program
from prims.ir.types import BOOL, INT32, ArrayType, DType, complex_dtype, is_complex, real_dtype
from prims.primitives import build, complex_numbers, elementwise as ew, linalg
from prims.primitives.constants import literal

# Parameters that vary along axes of their own need a matrix for each entry. More than this, and the term is left alone.
_MOST_ENTRIES = 2**22
ENDS = ("left", "right")


class Weighted(NamedTuple):
    """A term over all eigenpairs, and how often each is counted."""

    term: Term
    counts: np.ndarray | Part

    @property
    def is_even(self) -> bool:
        return isinstance(self.counts, np.ndarray) and not np.ptp(self.counts)


def over_all(term: Term) -> Weighted | None:
    size, chosen = size_of(term.spectrum), term.chosen
    whole, known = replace(term, chosen=positions([size], (INDEX,))), constant_value(chosen.node)
    has_own_parameters = any(INDEX in part.labels for part in term.parameters)
    if known is None or set(chosen.labels) - {INDEX}:
        others = tuple(label for label in chosen.labels if label != INDEX)
        read = Tensor(chosen.spread((*others, INDEX), {INDEX: 1} | chosen.sizes))
        counted = (read[..., None] == xp.arange(size, dtype=INT32)).sum(-2, INT32)
        return None if has_own_parameters else Weighted(whole, Part(counted._node, (*others, INDEX)))
    counts = np.bincount(known.ravel(), minlength=size)
    if has_own_parameters and not np.array_equal(known, np.arange(size)):
        if counts.max() > 1:
            return None
        places = Part(literal(np.argmax(known == np.arange(size)[:, None], 1), INT32), (INDEX,))
        whole = replace(whole, parameters=tuple(part.taken(INDEX, places) for part in term.parameters))
    return Weighted(whole, counts)


def grouped(terms: Sequence[Term]) -> list[list[Weighted]] | None:
    """The terms in groups that make one function of a matrix each. Those with the same function are merged."""
    groups: dict[Hashable, list[Weighted]] = defaultdict(list)
    for found in map(over_all, terms):
        if found is None:
            return None
        term, counts = found
        parts = [*term.parameters, counts] if isinstance(counts, Part) else term.parameters
        summed = frozenset((x, n) for part in parts for x, n in part.sizes.items() if x < INDEX)
        group = groups[term.eigenpair, term.rows, term.factors, summed]
        known = [at for at, own in enumerate(group) if own.term == term and not isinstance(own.counts, Part)]
        if known and not isinstance(counts, Part):
            group[known[0]] = Weighted(term, group[known[0]].counts + counts)
        else:
            group.append(found)
    return list(groups.values())


def _one_function(group: Sequence[Weighted], otherwise: int) -> Term:
    def counted(y: Node, count: Node) -> Node:
        times = ew.mul(build.convert(count, y.dtype), y)
        return ew.select(ew.eq(count, build.zeros(count.type)), build.full(y.type, otherwise), times)

    def weighed(own: Weighted) -> Term:
        term, counts = own
        if isinstance(counts, Part):
            return combined(counted, [term, counts])
        if own.is_even:
            return combined(lambda y: build.scale(y, int(counts[0])), [term])
        return combined(counted, [term, Part(literal(counts, INT32), (INDEX,))])

    return combined(lambda *ys: reduce(ew.add, promoted(ys)), list(map(weighed, group)))


def _longer_side(spectrum: Node) -> int:
    """The result that holds the longer singular vectors."""
    return 1 if spectrum.inputs[0].shape[-2] >= spectrum.inputs[0].shape[-1] else 2


def _in_squares(own: Weighted) -> Weighted | None:
    """The term as a function of σ², with A V for U, if that is smooth where the last singular value is zero."""
    term = own.term
    lengths = sum(row.side == _longer_side(term.spectrum) for row in term.rows)

    def of_square(square: Node, *parameters: Node) -> list[Node]:
        root = ew.sqrt(square)
        (y,) = term.function.inline(root, *parameters)
        return [reduce(ew.div, [build.convert(root, y.dtype)] * lengths, y)]

    function = Program.build(term.function.input_types, of_square)
    omits_last = isinstance(own.counts, np.ndarray) and not own.counts[-1]
    smooth = function if omits_last or ScalarFunction(function).is_constant else without_root(function)
    return own._replace(term=replace(term, function=smooth)) if smooth else None


def _diagonalized(spectrum: Node, in_squares: bool) -> tuple[Diagonal, dict[int, Tensor]]:
    """The Hermitian matrix whose functions give those of the spectrum, and the vectors of each side."""
    a, long = Tensor(spectrum.inputs[0]), _longer_side(spectrum)
    if spectrum.op is linalg.eigh:
        x, basis = diagonalized(a)
        return x, {1: basis}
    s, u, vh = map(held, factors(linalg.svd, a, vectors=True))
    a, u, v = (a, u, adjoint(vh)) if long == 1 else (adjoint(a), adjoint(vh), u)
    m, blur = a @ v, xp.broadcast_to(resolution(s), s.shape)
    if in_squares:
        return Diagonal(adjoint(m) @ m, Points(s * s, blur * (2 * s + blur), ())), {long: m, 3 - long: v}
    q, p = polar_factors(m, u, s)
    return Diagonal(p, Points(s, blur, ()), (m, q)), {long: q, 3 - long: v}


def _with_real_inputs(term: Term, dtype: DType) -> tuple[ScalarFunction, list[Part]]:
    """The function at the precision of `dtype`. It need not be holomorphic, so a complex parameter becomes two."""
    pieces = [
        [Part(op(node), labels) for op in (complex_numbers.real, complex_numbers.imag)]
        if is_complex(node.dtype)
        else [Part(node, labels)]
        for node, labels in term.parameters
    ]

    def function(x: Node, *inputs: Node) -> list[Node]:
        given = iter(inputs)
        whole = [reduce(complex_numbers.from_parts, [next(given) for _ in own]) for own in pieces]
        (y,) = term.function.inline(build.convert(x, term.function.inputs[0].dtype), *whole)
        return [build.convert(y, complex_dtype(dtype) if is_complex(y.dtype) else dtype)]

    parts = [part for own in pieces for part in own]
    types = [ArrayType((), own) for own in (dtype, *[part.node.dtype for part in parts])]
    return ScalarFunction(Program.build(types, function)), parts


class FunctionOfMatrix:
    """The sum of a group of terms, for each entry along the labels `each`."""

    def __init__(self, group: Sequence[Weighted], otherwise: int = 0) -> None:
        """The function is `otherwise` at the eigenvalues that are left out."""
        spectrum = group[0].term.spectrum
        squares = [found for own in group if spectrum.op is linalg.svd and (found := _in_squares(own))]
        in_squares = len(squares) == len(group)
        self.term = term = _one_function(squares if in_squares else group, otherwise)
        self.sizes = {label: size for part in term.parts for label, size in part.sizes.items()}
        self.each = tuple(dict.fromkeys(x for own in (term.matrix, *term.parameters) for x in own.labels if x != INDEX))
        x, self._vectors = _diagonalized(spectrum, in_squares)
        self._dtype = xp.promote_types(x.matrix.dtype, term.dtype)
        self._function, parameters = _with_real_inputs(term, real_dtype(self._dtype))
        rank = x.matrix.ndim
        x = x.map(lambda y: self._read(y.astype(self._dtype if y.ndim == rank else real_dtype(self._dtype)), self.each))
        along = lambda part: part.spread((*self.each, INDEX), self.sizes | {INDEX: part.sizes.get(INDEX, 1)})
        self._x = x.given([Tensor(node) for node in map(along, parameters)])

    @property
    def is_affordable(self) -> bool:
        return self._x.matrix.size <= max(_MOST_ENTRIES, self.term.spectrum.inputs[0].size)

    def _read(self, x: Tensor, labels: Labels) -> Tensor:
        """What `x` holds for each matrix that is read, along `labels`."""
        matrix, leading = self.term.matrix, self.term.spectrum.inputs[0].shape[:-2]
        own = x.shape[len(leading) :]
        last = ENDS[: len(own)]
        if matrix.node is positions(leading, ()).node:
            found = Part(build.reshape(x._node, matrix.node.shape + own), matrix.labels + last)
        else:
            found = Part(build.reshape(x._node, (math.prod(leading), *own)), ("all", *last)).taken("all", matrix)
        return Tensor(found.spread(labels + last, self.sizes | dict(zip(last, own))))

    def _checked(self, result: Tensor) -> Tensor:
        """Without a derivative where a singular value is zero, unless the function is flat enough there.

        That of a real square matrix can change its sign smoothly, and a weight of its own may make up for that.
        """
        if not self._x.polar:
            return result
        points, (rows, columns) = self._x.points, self._x.polar[0].shape[-2:]
        is_odd = len({row.side for row in self.term.rows}) == 2
        kinked = is_nonzero_at_zero(self._function if is_odd else self._function.partial(), points)
        if rows == columns and not points.is_one_function and not is_complex(self.term.spectrum.inputs[0].dtype):
            kinked &= points.values[..., -2] <= points.blur[..., -2]
        return without_derivative(kinked.reshape(kinked.shape + (1,) * (result.ndim - kinked.ndim)), result)

    def _discarding(self, result: Tensor) -> Tensor:
        """A `where` that discards all values of a matrix stays in sight, since that matrix may hold NaN."""
        for at, x in enumerate(self._x.points.parameters):
            for flag in (False, True) if x.dtype == BOOL and x.shape[-1] == 1 else ():
                if self._function.is_off(at, flag):
                    off = x[..., 0] if flag else ~x[..., 0]
                    result = Tensor(ew.select(off._node, held(result)._node, result._node))
        return result

    def matrix(self) -> Part:
        """In the basis of the eigenvectors."""
        return Part(self._checked(matrix_function(self._function, self._x))._node, self.each + ENDS)

    def product(self, like: Node) -> Node:
        return _contracted([Part(xp.linalg.det(Tensor(self.matrix().node))._node, self.each)], like)

    def total(self, like: Node) -> Node:
        term = self.term
        if not term.rows:
            trace = self._discarding(self._checked(spectral_sum(self._function, self._x)))
            return _contracted([Part(trace._node, self.each), *term.factors], like)
        parts = [self.matrix(), *term.factors]
        for end, (side, conjugated, entries) in zip(ENDS, sorted(term.rows, key=lambda row: row.conjugated)):
            # The rotation of a polar decomposition has derivatives of its own.
            rotates = bool(self._x.polar) and side == _longer_side(term.spectrum)
            labels = self.each if rotates else term.matrix.labels
            vectors = self._read(self._vectors[side], labels)
            vectors = self._checked(vectors) if rotates else vectors
            node = (xp.conj(vectors) if conjugated else vectors)._node
            if entries.node is positions(node.shape[-2:-1], ()).node:
                parts.append(Part(node, (*labels, *entries.labels, end)))
            else:
                parts.append(Part(node, (*labels, "all", end)).taken("all", entries))
        return _contracted(parts, like)


def _contracted(parts: Sequence[Part], like: Node) -> Node:
    numbers = {label: at for at, label in enumerate(dict.fromkeys(x for part in parts for x in part.labels))}
    kept = [axis for axis in range(like.ndim) if axis in numbers]
    operands = [item for part in parts for item in (Tensor(part.node), [numbers[x] for x in part.labels])]
    result = xp.einsum(*operands, [numbers[axis] for axis in kept])._node
    return build.broadcast_along(build.convert(result, like.dtype), like.shape, kept)
