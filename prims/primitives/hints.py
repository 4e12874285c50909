"""Identities that steer XLA on one platform. Which one is known only when JAX lowers, so they are JAX primitives."""

from collections.abc import Callable
from typing import Any

import jaxlib.version
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from prims.primitives.elementwise import opaque_to_xla

# The first release that was seen to be free of the fault.
NEEDS_FENCE = jaxlib.version.__version_info__ < (0, 12, 2)


def _hint(name: str, platform: str, rule: Callable[..., Any]) -> Primitive:
    hint = Primitive(name)
    hint.def_impl(lambda x: x)
    hint.def_abstract_eval(lambda x: x)
    ad.deflinear2(hint, lambda cotangent, _: [cotangent if isinstance(cotangent, ad.Zero) else hint.bind(cotangent)])
    batching.defvectorized(hint)
    mlir.register_lowering(hint, lambda _, x: [x])
    mlir.register_lowering(hint, rule, platform=platform)
    return hint


def _lower_row_major(context: Any, operand: Any) -> Any:
    # `jax.export` refuses a constraint on the layout.
    if context.module_context.lowering_parameters.for_export:
        return [operand]
    constrained = lambda x: with_layout_constraint(x, Layout(tuple(range(x.ndim))))
    return mlir.lower_fun(constrained, multiple_results=False)(context, operand)


_fence = _hint("reduction_fence", "cpu", mlir.lower_fun(opaque_to_xla, multiple_results=False))
_row_major = _hint("row_major", "cuda", _lower_row_major)


def fenced(x: Any) -> Any:
    """Keeps a reduction apart from its neighbours.

    On the CPU, XLA hands a large one to YNNPACK together with the operators around it. In jaxlib 0.10.2 such a group
    can give wrong numbers or crash.
    """
    return _fence.bind(x) if NEEDS_FENCE else x


def in_row_major(x: Any) -> Any:
    """Keeps XLA from storing an array on a GPU with its axes in another order."""
    return _row_major.bind(x)
