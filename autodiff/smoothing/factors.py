"""A product taken apart, so that two can be compared."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from prims.ir.graph import Node
from prims.primitives import elementwise as ew
from prims.primitives.uniform import uniform_value
from prims.primitives.views import Axes, source

_MOST_STEPS = 16


class Factors(NamedTuple):
    """A number times powers of values, each with the axes of the product that it runs along."""

    number: complex
    others: frozenset[tuple[tuple[Node, Axes], int]] = frozenset()

    def times(self, other: "Factors", exponent: int = 1) -> "Factors":
        exponents = Counter(dict(self.others))
        exponents.update({factor: own * exponent for factor, own in other.others})
        return Factors(self.number * other.number**exponent, frozenset(item for item in exponents.items() if item[1]))

    def along(self, new: Mapping[int, int]) -> "Factors | None":
        """With the axes moved, unless one that a factor runs along is gone."""
        if any(axis is not None and axis not in new for (_, axes), _ in self.others for axis in axes):
            return None
        moved = (((x, tuple(None if axis is None else new[axis] for axis in axes)), n) for (x, axes), n in self.others)
        return Factors(self.number, frozenset(moved))


def factors_of(node: Node) -> Factors:
    found, pending, steps = Factors(1), [(source(node), 1)], 0
    while pending:
        ((x, axes), exponent), steps = pending.pop(), steps + 1
        if x.op in (ew.mul, ew.div, ew.neg) and steps < _MOST_STEPS:
            found = found.times(Factors(-1 if x.op is ew.neg else 1))
            exponents = exponent, -exponent if x.op is ew.div else exponent
            pending += [(source(operand, axes), own) for operand, own in zip(x.inputs, exponents)]
        else:
            number = uniform_value(x)
            found = found.times(
                Factors(complex(number)) if number else Factors(1, frozenset([((x, axes), 1)])), exponent
            )
    return found
