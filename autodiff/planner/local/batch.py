"""A value that may vary with a batch of directions goes in. It comes out dense, summed, or read at some marks.

in:  two terms with 3 slots each, in a batch of 48 directions
out: those terms, since they have fewer than 24 slots; otherwise one dense array
"""

from collections.abc import Sequence
from functools import partial, reduce

from autodiff.planner.known import KnownValues
from autodiff.planner.local import terms as summing
from autodiff.planner.local.marks import Marks
from autodiff.planner.local.terms import Regrouping, Term
from prims.ir.axes import AxisMap, axis_map
from prims.ir.graph import Node
from prims.ir.types import ArrayType, Shape
from prims.primitives import build
from prims.primitives.batching import Batched

# A sum of terms, a dense batch, or a node that does not vary.
Value = list[Term] | Batched

# Each term takes equations of its own.
_MOST_TERMS = 16
# For a sparse matrix, the most terms and the most directions that one entry carries.
_MOST_MATRIX_TERMS, _MOST_SLOTS = 32, 512


class Mixed(Exception):
    """The equation cannot keep its operands local."""


def slots_of(terms: Sequence[Term]) -> int:
    return sum(term.slots for term in terms)


def axes_of(node: Node) -> AxisMap:
    if (rule := axis_map(node)) is None:
        raise Mixed
    return rule


class Batch:
    """A batch of `size` directions.

    With `for_matrix` no value is ever dense, and `Mixed` is raised instead. Marks then name no direction that does not
    reach their entry, and the program need not have the masks of unit directions.
    """

    def __init__(self, size: int, *, for_matrix: bool = False) -> None:
        self.size, self.for_matrix, self.known = size, for_matrix, KnownValues()
        self.most_terms, self.most_slots = (_MOST_MATRIX_TERMS, _MOST_SLOTS) if for_matrix else (_MOST_TERMS, size // 2)
        # For the report: the most directions that a local entry carried, and the operators that made a value dense.
        self.widest = 0
        self.mixers: dict[str, None] = {}

    def dense(self, value: Value, type_: ArrayType) -> Batched:
        return (summing.dense(value, type_, self.size), True) if isinstance(value, list) else value

    def unless_crowded(self, terms: list[Term], type_: ArrayType) -> Value:
        if len(terms) <= self.most_terms and slots_of(terms) <= self.most_slots:
            self.widest = max(self.widest, slots_of(terms))
            return terms
        if self.for_matrix:
            raise Mixed
        return self.dense(terms, type_)

    def at(self, value: Value, marks: Marks, shape: Shape) -> Node | None:
        """The value along the directions that the marks name, or `None` for zero."""
        if isinstance(value, list):
            return summing.terms_at(value, marks, shape)
        x, batched = value
        return summing.dense_at(x, marks, shape) if batched else build.with_batch(x, False, marks.shape[0])

    def sum(self, *parts: Sequence[Term]) -> list[Term]:
        return reduce(partial(summing.added, unmasked=self.for_matrix), parts, list[Term]())

    def regrouped(self, core: Node, found: Regrouping) -> Term:
        core = summing.keep(found.slots != 0, core) if self.for_matrix and core.level else core
        return Term(summing.laid_out(core, found.slots, len(found.union)), found.union)
