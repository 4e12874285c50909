"""A cotangent is a value and a mask, so that what `where` discards reaches no derivative."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from autodiff.derivatives import masks
from prims.ir.graph import Node
from prims.primitives import build

_clean: WeakKeyDictionary[Node, int] = WeakKeyDictionary()


class Cotangent(NamedTuple):
    """`value` where `mask` holds and zero elsewhere, whatever `value` is there. No mask means everywhere."""

    value: Node
    mask: Node | None = None

    def selected(self) -> Node:
        if self.mask is None or _clean.get(self.value) == self.mask.serial:
            return self.value
        return build.keep_where(self.mask, self.value)


def already_selected(value: Node, mask: Node | None) -> Cotangent:
    """A value that is zero outside its mask. Unless something else needs that mask, it is never computed."""
    if mask is not None:
        _clean[value] = mask.serial
    return Cotangent(value, mask)


Cotangents = Sequence[Cotangent | None]


def selected(cotangents: Cotangents) -> list[Node | None]:
    return [None if cotangent is None else cotangent.selected() for cotangent in cotangents]


def unmasked(values: Sequence[Node | None]) -> list[Cotangent | None]:
    return [None if value is None else Cotangent(value) for value in values]


def pack_cotangents(cotangents: Cotangents) -> list[Node]:
    """The nodes that hand cotangents into a body, or out of it."""
    return [node for cotangent in cotangents if cotangent for node in cotangent if node]


def unpack_cotangents(packed: Iterable[Node], like: Cotangents) -> Cotangents:
    nodes = iter(packed)
    return [own and Cotangent(next(nodes), own.mask and masks.as_lasting_as(own.mask, next(nodes))) for own in like]
