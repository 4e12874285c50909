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
from typing import Any, NamedTuple

import numpy as np

from autodiff import numpy as xp
from autodiff.derivatives.gathering import gather
from autodiff.numpy.linalg.divided_differences import Points, is_nonzero_at_zero
from autodiff.numpy.linalg.eigenpairs import resolution
from autodiff.numpy.linalg.linear_maps import without_derivative
from autodiff.numpy.linalg.matrices import adjoint, factors, held
from autodiff.numpy.linalg.polar_factors import polar_factors
from autodiff.numpy.linalg.scalar_functions import ScalarFunction
from autodiff.numpy.linalg.spectral_functions import Diagonal, diagonalized, matrix_function, spectral_sum
from autodiff.smoothing.even_functions import without_root
from autodiff.smoothing.real_functions import in_parts, parts_of, with_real_values
from autodiff.smoothing.terms import INDEX, Labels, Part, Term, combined, positions
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.interpreter import constant_value
from prims.ir.program import Program
from prims.ir.types import INT32, is_complex, real_dtype
from prims.primitives import build, elementwise as ew, linalg
from prims.primitives.constants import literal

# Parameters that vary along axes of their own need a matrix for each entry. More than this, and the term is left alone.
_MOST_ENTRIES = 2**22


class Weighted(NamedTuple):
    """A term over all eigenpairs, and how often each is counted."""

    term: Term
    counts: np.ndarray | Part

    @property
    def is_even(self) -> bool:
        return isinstance(self.counts, np.ndarray) and not np.ptp(self.counts)


def size_of(spectrum: Node) -> int:
    return spectrum.types[0].shape[-1]


def _over_all(term: Term) -> Weighted | None:
    size, chosen = size_of(term.spectrum), term.chosen
    whole, known = replace(term, chosen=positions([size], (INDEX,))), constant_value(chosen.node)
    has_own_parameters = any(INDEX in part.labels for part in term.parameters)
    if known is None or set(chosen.labels) - {INDEX}:
        others = tuple(label for label in chosen.labels if label != INDEX)
        places = Tensor(chosen.spread((*others, INDEX), {INDEX: 1} | chosen.sizes))
        counts = (places[..., None] == xp.arange(size, dtype=INT32)).sum(-2, INT32)
        return None if has_own_parameters else Weighted(whole, Part(counts._node, (*others, INDEX)))
    counts, places = np.bincount(known.ravel(), minlength=size), np.zeros(size, INT32)
    places[known.ravel()] = np.arange(known.size)
    if has_own_parameters and not np.array_equal(known, np.arange(size)):
        if counts.max() > 1:
            return None
        whole = replace(
            whole, parameters=tuple(x.taken(INDEX, Part(literal(places), (INDEX,))) for x in term.parameters)
        )
    return Weighted(whole, counts)


def gathered(terms: Sequence[Term]) -> list[list[Weighted]] | None:
    """The terms in groups that make one function of a matrix each. Those with the same function are merged."""
    groups: dict[Hashable, list[Weighted]] = defaultdict(list)
    for found in map(_over_all, terms):
        if found is None:
            return None
        term = found.term
        parts = [*term.parameters, found.counts] if isinstance(found.counts, Part) else term.parameters
        summed = frozenset((x, n) for part in parts for x, n in part.sizes.items() if x < INDEX)
        group = groups[term.eigenpair, term.rows, term.factors, summed]
        known = [at for at, own in enumerate(group) if own.term == term and not isinstance(own.counts, Part)]
        if known and not isinstance(found.counts, Part):
            group[known[0]] = Weighted(term, group[known[0]].counts + found.counts)
        else:
            group.append(found)
    return list(groups.values())


def _one_function(group: Sequence[Weighted], multiplied: bool) -> Term:
    def counted(y: Node, count: Node) -> Node:
        times = build.convert(count, y.dtype)
        return ew.select(
            ew.eq(count, build.zeros(count.type)), build.full(y.type, multiplied), y if multiplied else ew.mul(times, y)
        )

    def weighed(own: Weighted) -> Term:
        term, counts = own
        if isinstance(counts, Part):
            return combined(counted, [term, counts])
        if own.is_even:
            return combined(lambda y: build.scale(y, int(counts[0])), [term])
        return combined(counted, [term, Part(literal(counts, INT32), (INDEX,))])

    return combined(lambda *ys: reduce(ew.mul if multiplied else ew.add, ys), list(map(weighed, group)))


def _longer_side(spectrum: Node) -> int:
    """The result that holds the longer singular vectors."""
    return 1 if spectrum.inputs[0].shape[-2] >= spectrum.inputs[0].shape[-1] else 2


def _in_squares(group: Sequence[Weighted]) -> list[Weighted] | None:
    """The terms as functions of σ², with AV for U, if that is smooth where the last singular value is zero."""

    def changed(own: Weighted) -> Program | None:
        term = own.term
        lengths = sum(abs(side) == _longer_side(term.spectrum) for side, _ in term.rows)

        def of_square(square: Node, *parameters: Node) -> list[Node]:
            root = ew.sqrt(square)
            (y,) = term.function.inline(root, *parameters)
            return [reduce(ew.div, [build.convert(root, y.dtype)] * lengths, y)]

        function = Program.build(term.function.input_types, of_square)
        omits_last = isinstance(own.counts, np.ndarray) and not own.counts[-1]
        return function if omits_last or ScalarFunction(function).is_constant else without_root(function)

    found = [(changed(own), own) for own in group]
    done = [own._replace(term=replace(own.term, function=function)) for function, own in found if function]
    return done if len(done) == len(group) else None


def _singular(spectrum: Node, in_squares: bool) -> tuple[Diagonal, dict[int, Tensor]]:
    """The Hermitian matrix whose functions give those of the singular values, and the vectors of each side."""
    a, long = Tensor(spectrum.inputs[0]), _longer_side(spectrum)
    s, u, vh = map(held, factors(linalg.svd, a, vectors=True))
    a, u, v = (a, u, adjoint(vh)) if long == 1 else (adjoint(a), adjoint(vh), u)
    m, blur = a @ v, xp.broadcast_to(resolution(s), s.shape)
    if in_squares:
        return Diagonal(adjoint(m) @ m, Points(s * s, blur * (2 * s + blur), ())), {long: m, 3 - long: v}
    q, p = polar_factors(m, u, s)
    return Diagonal(p, Points(s, blur, ()), (m, q)), {long: q, 3 - long: v}


def _of_each(x: Tensor, rank: int, matrix: Part, labels: Labels, sizes: dict[Any, int]) -> Tensor:
    """The last `rank` axes of `x` for the matrices that are read, along `labels`."""
    leading, own = x.shape[: x.ndim - rank], x.shape[x.ndim - rank :]
    node = build.reshape(x._node, (math.prod(leading), *own))
    if matrix.node is positions(leading, ()).node:
        node = build.reshape(x._node, matrix.node.shape + own)
    else:
        node = gather(node, build.new_axis(matrix.node, matrix.node.ndim), axis=0, batch=0)
    last = tuple(f"own{at}" for at in range(rank))
    return Tensor(Part(node, matrix.labels + last).spread(labels + last, sizes | dict(zip(last, own))))


def _in_dtype(function: Program, dtype: Any) -> ScalarFunction:
    def widened(x: Node, *parameters: Node) -> list[Node]:
        return [build.convert(function.inline(build.convert(x, function.inputs[0].dtype), *parameters)[0], dtype)]

    return ScalarFunction(
        Program.build([function.input_types[0]._replace(dtype=dtype), *function.input_types[1:]], widened)
    )


def _without_kinks(function: ScalarFunction, x: Diagonal, term: Term) -> Tensor:
    """Which matrices have a zero singular value at which the term has no derivative.

    Of a real square matrix the last one can change its sign smoothly, and weights of its own may make up for that.
    """
    _, (m, _) = x.points, x.polar
    odd = len({abs(side) for side, _ in term.rows}) == 2
    return is_nonzero_at_zero(function if odd else function.partial(), x.points) & (
        x.points.is_one_function
        or m.shape[-2] > m.shape[-1]
        or is_complex(m.dtype)
        or x.points.values[..., -2] <= x.points.blur[..., -2]
    )


def _is_conjugate(side: int) -> bool:
    """The second vectors of an SVD come as Vᴴ."""
    return side in (-1, 2)


def _core(function: ScalarFunction, x: Diagonal, term: Term, multiplied: bool) -> Any:
    core = matrix_function(function, x) if term.rows or multiplied else spectral_sum(function, x)
    if not x.polar:
        return core
    kinked = _without_kinks(function, x, term)
    return without_derivative(kinked.reshape(kinked.shape + (1,) * (core.ndim - kinked.ndim)), core)


def total(group: Sequence[Weighted], like: Node, multiplied: bool = False) -> Node | None:
    """The sum of the terms over their eigenpairs, or their product, in the type of `like`."""
    spectrum, rows = group[0].term.spectrum, group[0].term.rows
    if rows and is_complex(spectrum.inputs[0].dtype):
        rows = tuple(sorted(rows, key=lambda row: _is_conjugate(row[0])))
        # Any other product depends on the phases of the vectors.
        if [_is_conjugate(side) for side, _ in rows] != [False, True]:
            return None
    reals = [(own, with_real_values(own.term.function)) for own in group]
    if all(function for _, function in reals):
        group = [own._replace(term=replace(own.term, function=function)) for own, function in reals if function]
    squares = _in_squares(group) if spectrum.op is linalg.svd else None
    term = _one_function(squares or group, multiplied)
    sizes = {label: size for part in term.parts for label, size in part.sizes.items()}
    each = tuple(dict.fromkeys(x for part in (term.matrix, *term.parameters) for x in part.labels if x != INDEX))
    if math.prod(sizes[x] for x in each) * size_of(spectrum) ** 2 > max(_MOST_ENTRIES, spectrum.inputs[0].size):
        return None
    if spectrum.op is linalg.svd:
        x, vectors = _singular(spectrum, squares is not None)
    else:
        x, basis = diagonalized(Tensor(spectrum.inputs[0]))
        vectors = {1: basis}
    dtype, leading = real_dtype(xp.promote_types(x.matrix.dtype, like.dtype)), spectrum.inputs[0].ndim - 2
    widened = lambda y: y.astype(xp.promote_types(y.dtype, dtype))
    x = x.map(lambda y: _of_each(widened(y), y.ndim - leading, term.matrix, each, sizes))
    own_sizes = lambda part: sizes | {INDEX: part.sizes.get(INDEX, 1)}
    x = x.given([Tensor(y) for part in term.parameters for y in parts_of(part.spread((*each, INDEX), own_sizes(part)))])
    core, *imaginary = (_core(_in_dtype(own, dtype), x, term, multiplied) for own in in_parts(term.function))
    core = core + 1j * imaginary[0] if imaginary else core
    core = xp.linalg.det(core) if multiplied else core
    parts = [Part(core._node, (*each, *("left", "right")[: len(rows)])), *term.factors]
    for end, (side, row) in zip(("left", "right"), rows):
        frame = _of_each(widened(vectors[abs(side)]), 2, term.matrix, term.matrix.labels, sizes)
        frame = frame.conj() if _is_conjugate(side) else frame
        if row.node is positions(frame.shape[-2:-1], ()).node and row.labels:
            parts.append(Part(frame._node, (*term.matrix.labels, *row.labels, end)))
        else:
            found = Part(frame._node, (*term.matrix.labels, "row", end)).taken("row", row)
            parts.append(found)
    return _contracted(parts, like)


def _contracted(parts: Sequence[Part], like: Node) -> Node:
    numbers = {label: at for at, label in enumerate(dict.fromkeys(x for part in parts for x in part.labels))}
    kept = [axis for axis in range(like.ndim) if axis in numbers]
    operands = [item for part in parts for item in (Tensor(part.node), [numbers[x] for x in part.labels])]
    result = xp.einsum(*operands, [numbers[axis] for axis in kept])
    return build.broadcast_along(build.convert(result._node, like.dtype), like.shape, kept)
