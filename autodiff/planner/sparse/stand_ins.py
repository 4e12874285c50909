"""Traced marks go in, and known ones come out to stand in for them until the entries of the matrix are listed.

    in:  the marks of x[i] and of x[j], for 5 inputs and 2 edges with traced ends
    out: [6, 7] and [8, 9], with a table that turns them back

Known marks can be compared, so terms merge as they do on a known mesh. Two stand-ins may be one direction after all,
which only gives two entries at one place.
"""

from collections.abc import Iterable

import numpy as np

from autodiff.derivatives import gathering
from autodiff.planner.local import marks as marking
from autodiff.planner.local.marks import Marks
from autodiff.planner.local.terms import Term
from prims.ir.graph import Node
from prims.ir.types import INT32
from prims.primitives import build
from prims.primitives.constants import iota


class StandIns:
    def __init__(self, directions: int) -> None:
        self._directions, self._table = directions, [iota(size=directions + 1, dtype=INT32)]
        self._starts: dict[Node, int] = {}

    def _may_stand_in(self, marks: Marks) -> bool:
        return len(self._table) > 1 and (isinstance(marks, Node) or bool(marks.max() > self._directions))

    def known(self, term: Term, sources: Iterable[Term]) -> Term:
        """The term, which was made from the `sources`, with known marks."""
        if isinstance(term.marks, np.ndarray) or not term.marks.level:
            return term
        flat = marking.as_node(marking.reshaped(term.marks, (term.marks.size,)))
        if flat not in self._starts:
            self._starts[flat] = sum(part.size for part in self._table)
            self._table.append(self._looked_up(flat) if any(self._may_stand_in(x.marks) for x in sources) else flat)
        return term._replace(marks=self._starts[flat] + np.arange(flat.size, dtype=INT32).reshape(term.marks.shape))

    def restored(self, term: Term) -> Term:
        return term._replace(marks=self._looked_up(term.marks)) if self._may_stand_in(term.marks) else term

    def _looked_up(self, marks: Marks) -> Node:
        index = build.broadcast_to(marking.as_node(marks), marks.shape)
        return gathering.gather(build.concatenate(self._table, 0), build.new_axis(index, index.ndim), axis=0, batch=0)
