"""One body on several shares of the data. They are independent, so `prims.runtime.threads` may run them at once."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from prims.ir.interpreter import interpret
from prims.ir.lowering import emit
from prims.ir.operators import Primitive
from prims.ir.program import Program
from prims.ir.types import ArrayType, require

T = TypeVar("T")


def arguments_by_share(operands: Sequence[T], consts: int, count: int) -> list[list[T]]:
    own = (len(operands) - consts) // count
    return [[*operands[:consts], *operands[consts + at * own :][:own]] for at in range(count)]


def _parallel_types(*types: ArrayType, body: Program, consts: int, count: int) -> list[ArrayType]:
    require(types == body.input_types[:consts] + body.input_types[consts:] * count, "operands must fit the body")
    return list(body.output_types * count)


def _in_turn(run: Callable[..., list[Any]], *operands: Any, body: Program, consts: int, count: int) -> list[Any]:
    return list(itertools.chain(*[run(body, arguments) for arguments in arguments_by_share(operands, consts, count)]))


# (*consts, *first share, *second share, ...) -> (*first results, *second results, ...)
parallel = Primitive(
    "parallel", _parallel_types, multiple=True, kernel=partial(_in_turn, interpret), lower=partial(_in_turn, emit)
)
