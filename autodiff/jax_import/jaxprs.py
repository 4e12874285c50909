"""Reading JAX's programs. All that differs between versions of JAX, or leans on its equations' layout, is here."""

import itertools
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import jaxprs_in_params
from jax.interpreters.ad import Zero, primitive_jvps

import prims
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state
from prims.ir.types import ArrayType, is_float

Equation = Any

_JAX = f"{Path(jax.__file__).parent}/"
_LIBRARIES = (
    _JAX,
    *[sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")],
    *[f"{folder}/" for folder in (Path(prims.__file__).parent, Path(__file__).parents[1])],
)

# Part of the key of JAX's caches while we trace, so that we share no jaxpr with the user's own calls of JAX.
_cache_key = jax.make_user_context()
_generations = itertools.count()
_generation = next(_generations)


class Body(NamedTuple):
    """A jaxpr and the values of its constants."""

    jaxpr: Any
    constants: Sequence[Any]


def body_of(value: Any) -> Body:
    """Before JAX 0.11 a jaxpr is either open, or closed by a wrapper that holds the constants."""
    return Body(value.jaxpr, value.consts) if hasattr(value, "consts") else Body(value, ())


def callee(equation: Equation) -> Body | None:
    """The function that a call, a loop or a custom rule wraps."""
    found = equation.params.get("call_jaxpr", equation.params.get("jaxpr"))
    return None if found is None else body_of(found)


def holds_jaxprs(equation: Equation) -> bool:
    return any(True for _ in jaxprs_in_params(equation.params))


def can_only_be_transposed(jaxpr: Any) -> bool:
    """Whether the jaxpr holds what JAX puts in the place of the tangents of a backward rule."""
    return any(
        equation.primitive.name in ("call_hi_primitive_linearized", "custom_lin")
        or any(map(can_only_be_transposed, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def type_of(var: Any) -> ArrayType:
    """JAX gives the tangents of integers the dtype float0. Here they are booleans that nobody reads."""
    dtype = var.aval.dtype
    return ArrayType(tuple(var.aval.shape), np.dtype(bool) if dtype == jax.dtypes.float0 else dtype)


@contextmanager
def _outside_our_traces() -> Iterator[None]:
    """Our own functions treat JAX's tracers as arrays, so the traced function may call them."""
    with state.replaced(traces={}, in_operator=False, in_rule=False), _cache_key(_generation):
        yield


def trace(function: Callable[..., Any], like: Sequence[Tensor]) -> Body:
    with _outside_our_traces():
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x._weak) for x in like]
        # A new function each time: JAX would otherwise remember what the last one closed over.
        return body_of(jax.make_jaxpr(lambda *arrays: function(*arrays))(*types))


def bind(equation: Equation, *operands: Any) -> list[Any]:
    """Apply the equation's primitive to JAX's values."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def expansion(equation: Equation, operands: Sequence[Tensor]) -> Body:
    """What a high-level primitive stands for."""
    return trace(partial(equation.primitive.to_lojax, **equation.params), operands)


def scan_counts(equation: Equation) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many carries."""
    if "num_consts" in equation.params:
        return equation.params["num_consts"], equation.params["num_carry"]
    constants, carries, _ = equation.params["ft_in"].update(equation.invars).unpack()
    return len(list(constants)), len(list(carries))


def forward_rule(equation: Equation, active: Sequence[bool]) -> tuple[Body, list[bool]]:
    """A `custom_jvp` rule, (primals, the `active` tangents) -> (outputs, their tangents); and which it omits as 0."""
    with _outside_our_traces():
        jaxpr, constants, zeros = equation.params["jvp_jaxpr_fun"].call_wrapped(*[not flag for flag in active])
    return Body(jaxpr, constants), list(zeros)


def saving_rule(equation: Equation, active: Sequence[bool]) -> tuple[Body, list[int | None]]:
    """The first half of a `custom_vjp` rule, primals -> (residuals, outputs).

    Also, for each residual, the operand of the equation that it is, or `None` if the rule returns it.
    """
    global _generation
    if equation.params["symbolic_zeros"]:
        # The residuals depend on `active`, but an equation remembers only the layout that was traced last. So this
        # one must not come out of JAX's caches again.
        _generation = next(_generations)
    with _outside_our_traces():
        jaxpr, constants = equation.params["fwd_jaxpr_thunk"].call_wrapped(*active)
    return Body(jaxpr, constants), list(equation.params["out_trees"]()[2])


def backward_rule(
    equation: Equation, residuals: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> tuple[Body, list[bool]]:
    """The second half, (residuals, cotangents of the float outputs) -> cotangents; and which it leaves out as 0."""
    zeros: list[bool] = []

    def no_cotangent(var: Any) -> Any:
        symbolic = equation.params["symbolic_zeros"]
        return SymbolicZero(var.aval.to_tangent_aval()) if symbolic else np.zeros(var.aval.shape, jax.dtypes.float0)

    def pull_back(*arrays: Any) -> list[Any]:
        given = iter(arrays[len(residuals) :])
        full = [next(given) if is_float(var.aval.dtype) else no_cotangent(var) for var in equation.outvars]
        pulled = equation.params["bwd"].call_wrapped(*arrays[: len(residuals)], *full)
        if isinstance(pulled, tuple) and len(pulled) == 2 and isinstance(pulled[0], list):
            # Newer versions return the rule's logs as well.
            pulled = pulled[0]
        zeros.extend(isinstance(x, Zero | SymbolicZero) for x in pulled)
        return [x for x, zero in zip(pulled, zeros) if not zero]

    return trace(pull_back, [*residuals, *cotangents]), zeros


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith((*_LIBRARIES, "<frozen"))


def has_rule_of_jax(equation: Equation, name: str) -> bool:
    """Whether a `custom_jvp` call's rule is the function of that name in JAX's own source."""
    rule = equation.params["jvp_jaxpr_fun"].debug_info
    return bool(rule.func_name == name and (rule.func_filename or "").startswith(_JAX))


def has_own_jvp(equation: Equation) -> bool:
    """Whether JAX itself states the primitive's derivative. For a user's primitive it only wraps the user's."""
    rule = primitive_jvps.get(equation.primitive)
    parts = [rule.func, *jax.tree.leaves(rule.args)] if isinstance(rule, partial) else [rule]
    modules = [getattr(part, "func", part).__module__ for part in parts if callable(part)]
    wraps = type(equation.params.get("_prim")).__name__.endswith("Traced")
    return not wraps and all(module.startswith("jax.") for module in modules)


def is_users_function(body: Body) -> bool:
    return _is_users(body.jaxpr.debug_info.func_filename)


def rule_source(equation: Equation) -> str:
    """The file and line of a custom rule. Where JAX's own code wraps the rule, those of the function."""
    rules = [equation.params[name] for name in ("jvp_jaxpr_fun", "bwd", "fwd_jaxpr_thunk") if name in equation.params]
    for functions in (rules, [body_of(equation.params["call_jaxpr"]).jaxpr]):
        found = [function.debug_info for function in functions if _is_users(function.debug_info.func_filename)]
        if found:
            return ", ".join(dict.fromkeys(f"{info.func_filename}:{info.func_lineno}" for info in found))
    return ""


def users_line(equation: Equation) -> str | None:
    """The innermost line outside any library that led to the equation."""
    traceback = equation.source_info.traceback
    frames = [frame for frame in (traceback.frames if traceback else ()) if _is_users(frame.file_name)]
    return f"{frames[0].file_name}:{frames[0].line_num}" if frames else None
