"""Declaring an operator together with its derivative. Both are written on tensors."""

from collections.abc import Callable
from typing import Any

from autodiff.derivatives import kinds
from autodiff.derivatives.rule import NONE, Rule, register_rule
from autodiff.tracing.operators import on_nodes
from autodiff.tracing.promotion import apply_pointwise, as_inexact
from autodiff.tracing.tensor import ArrayLike, Tensor
from prims.ir.graph import Op
from prims.ir.operators import Composite, composite
from prims.ir.types import ArrayType, is_complex, require_real

OnTensors = Callable[..., Any]


class Pointwise(kinds.Pointwise):
    def __init__(self, *partials: OnTensors, varies_like: OnTensors | None = None, **traits: Any) -> None:
        super().__init__(*map(on_nodes, partials), varies_like=varies_like and on_nodes(varies_like), **traits)


class General(kinds.General):
    def __init__(self, jvp: OnTensors, steep: bool = True) -> None:
        super().__init__(on_nodes(jvp), steep)


def multilinear(jvp: OnTensors, transpose: OnTensors, **traits: Any) -> kinds.Multilinear:
    return kinds.Multilinear(on_nodes(jvp), transpose=on_nodes(transpose), **traits)


def pointwise(name: str, value: OnTensors, rule: Rule, *, takes_complex: bool = False) -> Composite:
    """A named equation on operands of one type, which is the result's too.

    It refuses complex numbers, unless `takes_complex` says that the value and the rule are right for them.
    """

    def infer(first: ArrayType, *_: ArrayType, **__: Any) -> ArrayType:
        if not takes_complex:
            require_real(first.dtype)
        return first

    op = Composite(name, infer, pointwise=True, decompose=on_nodes(value))
    register_rule(op, rule)
    return op


def named(name: str, value: OnTensors, rule: Rule, *, takes_complex: bool = False, **traits: Any) -> Composite:
    """Any other named equation."""
    if rule is not NONE and not traits.keys() & {"axes", "batch", "pointwise"}:
        raise TypeError(f"{name} has a derivative, so it needs `axes` or `batch`, or vmap would drop its rule")

    def checked(*operands: Tensor, **params: Any) -> Any:
        require_real(*[x.dtype for x in operands])
        return value(*operands, **params)

    op = composite(name, on_nodes(value if takes_complex else checked), **traits)
    register_rule(op, rule)
    return op


def real_or_complex(of_reals: Op, of_complex: Op, x: ArrayLike) -> Tensor:
    """Apply whichever of two pointwise operators is for the dtype of `x`."""
    x = as_inexact(x)
    return apply_pointwise(of_complex if is_complex(x.dtype) else of_reals, x)
