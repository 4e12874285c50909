"""Values that depend on one eigenpair at a time, as products whose axes are labelled as in einsum.

    in:  (V * exp(λ)) @ V.T
    out: exp(λᵢ) V[0, i] V[1, i], in which the label i is summed

The axis of eigenvalues has the label `INDEX`, any other axis of the value its position, and one that is summed a
label below `INDEX`. An axis of size 1 has none.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.gathering import gather
from autodiff.smoothing.diagonals import diagonal_entries
from prims.ir.graph import Node
from prims.ir.interpreter import constant_value
from prims.ir.program import Program
from prims.ir.types import INT32, ArrayType, DType, has_tangent, is_complex
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import iota, literal
from prims.primitives.uniform import uniform_value
from prims.primitives.views import own_axes, source

FACTORISATIONS = frozenset({"eigh", "svd"})
INDEX = -1
Labels = tuple[Any, ...]


class Part(NamedTuple):
    node: Node
    labels: Labels

    @staticmethod
    def of(node: Node, axes: Labels) -> "Part":
        """Without the axes along which the node is only repeated."""
        core, own = source(node, axes)
        if core.ndim > 1 and (known := constant_value(core)) is not None:
            for axis in range(core.ndim):
                known = first if np.all((first := known.take([0], axis)) == known) else known
            core = core if known.shape == core.shape else literal(known)
        labels = tuple(label for label, size in zip(own, core.shape) if size != 1)
        return Part(build.reshape(core, [size for size in core.shape if size != 1]), labels)

    def spread(self, labels: Labels, sizes: dict[Any, int]) -> Node:
        return build.broadcast_along(self.node, [sizes[x] for x in labels], list(map(labels.index, self.labels)))

    @property
    def sizes(self) -> dict[Any, int]:
        return dict(zip(self.labels, self.node.shape))

    def taken(self, label: Any, places: "Part") -> "Part":
        """The entries at `places` along a label. That label, if `places` has it, then runs along them."""
        if label not in self.labels:
            return self
        in_step = tuple(x for x in places.labels if x != label)
        new, rest = (label,) * (label in places.labels), tuple(x for x in self.labels if x not in (*in_step, label))
        index = places.spread(in_step + new, places.sizes)
        whole = self.spread((*in_step, label, *rest), places.sizes | self.sizes)
        found = gather(whole, build.new_axis(index, index.ndim), axis=len(in_step), batch=len(in_step))
        known = constant_value(found) if found.dtype == INT32 else None
        return Part(found if known is None else known_positions(known), in_step + new + rest)


def positions(shape: Sequence[int], axes: Labels) -> Part:
    count = int(np.prod(shape))
    numbers = build.reshape(iota(size=count, dtype=INT32), [size for size in shape if size != 1])
    return Part(numbers if count > 1 else literal(0, INT32), tuple(x for x in axes if x is not None))


def known_positions(array: np.ndarray) -> Node:
    """Equal positions must be one node, however they were reached."""
    in_order = np.array_equal(array.ravel(), np.arange(array.size))
    return positions(array.shape, ()).node if in_order else literal(array, INT32)


def size_of(spectrum: Node) -> int:
    return spectrum.types[0].shape[-1]


def promoted(scalars: Sequence[Node]) -> list[Node]:
    """Those that have tangents in one dtype."""
    dtype = reduce(np.promote_types, [x.dtype for x in scalars if has_tangent(x.dtype)] or [None])
    return [build.convert(x, dtype) if has_tangent(x.dtype) else x for x in scalars]


def _times(*scalars: Node) -> Node:
    return ew.mul(*promoted(scalars))


class Row(NamedTuple):
    """Entries of a vector in result number `side` of the factorisation."""

    side: int
    conjugated: bool
    entries: Part


@dataclass(frozen=True)
class Term:
    """`function(value, *parameters)` times entries of up to two vectors and times `factors`.

    Of the matrices that the equation `spectrum` factorises, `matrix` numbers the one that each entry reads, and
    `chosen` the eigenpair. A complex term may stand for a real value, which is then its real part.
    """

    spectrum: Node
    axes: Labels
    matrix: Part
    chosen: Part
    function: Program
    parameters: tuple[Part, ...] = ()
    rows: tuple[Row, ...] = ()
    factors: tuple[Part, ...] = ()

    @property
    def parts(self) -> Iterator[Part]:
        yield from (self.matrix, self.chosen, *[row.entries for row in self.rows], *self.factors, *self.parameters)

    @property
    def dtype(self) -> DType:
        return self.function.outputs[0].dtype

    def is_real_part(self, value: Node) -> bool:
        return is_complex(self.dtype) and not is_complex(value.dtype)

    @property
    def has_no_phase(self) -> bool:
        """Whether the arbitrary sign or phase of the vectors cancels."""
        if is_complex(self.spectrum.inputs[0].dtype):
            return 2 * sum(row.conjugated for row in self.rows) == len(self.rows)
        return len(self.rows) != 1

    @property
    def is_open(self) -> bool:
        """Whether each entry reads a single eigenpair."""
        return INDEX in self.axes or INDEX not in self.chosen.labels

    @property
    def is_entrywise(self) -> bool:
        """Whether each entry is one value of the function, times entries of vectors, and not a sum of such."""
        summed = any(label not in self.axes for part in self.parameters for label in part.labels)
        return self.is_open and not summed and self.axes.count(INDEX) < 2

    @property
    def is_plain(self) -> bool:
        return self.is_entrywise and not self.rows and not self.factors and set(self.matrix.labels) <= set(self.axes)

    @property
    def is_sound(self) -> bool:
        """Whether only the function tells the eigenpairs apart, and no part is read along a diagonal."""
        fixed = [self.matrix, *[row.entries for row in self.rows], *self.factors]
        distinct = all(len(set(part.labels)) == len(part.labels) for part in self.parts)
        return distinct and not any(INDEX in part.labels for part in fixed)

    @property
    def eigenpair(self) -> Hashable:
        return self.spectrum, self.matrix, self.chosen

    def map(self, change: Callable[[Part], Part]) -> "Term":
        return replace(
            self,
            matrix=change(self.matrix),
            chosen=change(self.chosen),
            parameters=tuple(map(change, self.parameters)),
            rows=tuple(row._replace(entries=change(row.entries)) for row in self.rows),
            factors=tuple(map(change, self.factors)),
        )

    def taken(self, label: Any, places: Part) -> "Term":
        return self.map(lambda part: part.taken(label, places))

    def conjugate(self) -> "Term":
        has_phase = is_complex(self.spectrum.inputs[0].dtype)
        rows = tuple(row._replace(conjugated=has_phase and not row.conjugated) for row in self.rows)
        factors = tuple(Part(build.conjugate(node), labels) for node, labels in self.factors)
        return replace(combined(build.conjugate, [self]), rows=rows, factors=factors)

    def renamed(self, new: Callable[[Any], Any]) -> "Term":
        changed = self.map(lambda part: Part(part.node, tuple(map(new, part.labels))))
        return replace(changed, axes=tuple(None if label is None else new(label) for label in self.axes))

    def along(self, axes: Labels, sizes: Mapping[Any, int] = MappingProxyType({})) -> "Term":
        """The term with these axes, in the usual labels. It is summed over any other label, which `sizes` has."""
        used = dict.fromkeys(label for part in self.parts for label in part.labels)
        names = {label: -2 - at for at, label in enumerate(x for x in used if x not in axes and x != INDEX)}
        names |= {label: at for at, label in enumerate(axes)} | {INDEX: INDEX}
        repeats = int(np.prod([size for label, size in sizes.items() if label not in used and label not in axes]))
        term = replace(self, axes=axes).renamed(names.__getitem__)
        return term if repeats == 1 else term.times(Part(literal(repeats, self.dtype), ()))

    def times(self, part: Part) -> "Term":
        if uniform_value(part.node) == 1:
            return self
        if self.is_plain or INDEX in part.labels or set(part.labels) <= set(self.matrix.labels):
            return combined(_times, [self, part])
        return replace(self, factors=(*self.factors, part))


def combined(apply: Callable[..., Node], operands: Sequence[Term | Part]) -> Term:
    """The first of the terms, with a function that is made of those of all and of other values."""
    terms = [x for x in operands if isinstance(x, Term)]
    varying = [x for x in operands if isinstance(x, Part) and uniform_value(x.node) is None]
    parameters = tuple(dict.fromkeys([*[part for term in terms for part in term.parameters], *varying]))

    def build_function(value: Node, *given: Node) -> list[Node]:
        own = dict(zip(parameters, given))

        def scalar(x: Term | Part) -> Node:
            if isinstance(x, Term):
                return x.function.inline(value, *map(own.__getitem__, x.parameters))[0]
            return own.get(x) or literal(uniform_value(x.node), x.node.dtype)

        return [apply(*map(scalar, operands))]

    types = [terms[0].function.input_types[0], *[ArrayType((), part.node.dtype) for part in parameters]]
    return replace(terms[0], function=Program.build(types, build_function), parameters=parameters)


def product(a: Term, b: Term | Node, names: Sequence[Sequence[Any]], sizes: dict[Any, int]) -> Term | None:
    """The product with the axes of `a`, of `b` and of the result named as in einsum, if that is a term."""
    left, right, result = names
    if isinstance(b, Term):
        other: Term | Part = b.renamed(lambda label: ("b", label))
        axes = other.axes  # type: ignore[union-attr]
    else:
        indexed = [at for at, name in enumerate(right) if name in left and a.axes[left.index(name)] == INDEX]
        node, own = (diagonal_entries(b, indexed[0]) if indexed else None) or (b, own_axes(b))
        axes = tuple(None if label is None else ("b", label) for label in own)
        other = Part.of(node, tuple(x for at, x in enumerate(axes) if x is None or x not in axes[:at]))
    leader: dict[Any, Any] = {}

    def find(label: Any) -> Any:
        while label in leader:
            label = leader[label]
        return label

    for name, label in zip([*left, *right], a.axes + axes):
        if label is not None and find(label) != find(("name", name)):
            # The index stays the leader of its class.
            first, second = sorted((find(label), find(("name", name))), key=lambda x: x == INDEX)
            leader[first] = second
    visible = tuple(None if sizes[name] == 1 else find(("name", name)) for name in result)
    a = replace(a.renamed(find), axes=visible)
    if isinstance(other, Part):
        term = a.times(Part(other.node, tuple(map(find, other.labels))))
    else:
        other = other.renamed(find)
        if other.eigenpair != a.eigenpair or len(a.rows + other.rows) > 2:
            return None
        term = combined(_times, [a, other])
        term = replace(term, rows=a.rows + other.rows, factors=a.factors + other.factors)
    if not term.is_sound:
        return None
    return term.along(visible, {find(("name", name)): size for name, size in sizes.items()})
