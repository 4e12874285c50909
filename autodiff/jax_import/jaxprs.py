"""Reading JAX's programs. All that differs between versions of JAX, or leans on its equations' layout, is here."""

import inspect
import itertools
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Literal, jaxprs_in_params, take_current_trace
from jax.interpreters.ad import Zero, primitive_jvps

import prims
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state
from prims.ir.types import ArrayType

Equation = Any

# Which makes its second derivatives wrong where they tie.
HYPOT_SORTS_OPERANDS = jax.__version_info__ < (0, 11)

_JAX = f"{Path(jax.__file__).parent}/"
_OURS = f"{Path(__file__).parents[1]}/"
_LIBRARIES = (
    _JAX,
    *[sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")],
    f"{Path(prims.__file__).parent}/",
    _OURS,
)


class _Context(NamedTuple):
    generation: int
    in_rule: bool


# Part of the key of JAX's caches while we trace, so that we share no jaxpr with the user's own calls of JAX.
_context = jax.make_user_context(None)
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


def applies(jaxpr: Any, *names: str) -> bool:
    """Whether the jaxpr, or one inside it, applies one of these primitives."""
    return any(
        equation.primitive.name in names or any(applies(inner, *names) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def type_of(var: Any) -> ArrayType:
    """JAX gives the tangents of integers the dtype float0. Here they are booleans that nobody reads."""
    dtype = var.aval.dtype
    return ArrayType(tuple(var.aval.shape), np.dtype(bool) if dtype == jax.dtypes.float0 else dtype)


def is_tracing_a_rule() -> bool:
    """A rule may count on JAX's transforms to call other rules at once, as Equinox does to find symbolic zeros."""
    return bool(_context.value and _context.value.in_rule)


def own_caches(in_rule: bool = False) -> AbstractContextManager[Any]:
    """For tracing a function whose rules we may call: an equation remembers how its rule was last traced."""
    return _context(_Context(_generation, in_rule or is_tracing_a_rule()))  # type: ignore[no-any-return]


@contextmanager
def _outside_our_traces(in_rule: bool) -> Iterator[None]:
    """Our own functions treat JAX's tracers as arrays, so the traced function may call them."""
    with state.replaced(traces={}, in_operator=False, in_rule=False), own_caches(in_rule):
        yield


def _trace(function: Callable[..., Any], types: Iterable[tuple[Any, bool]], in_rule: bool) -> Body:
    with _outside_our_traces(in_rule):
        arguments = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=weak) for x, weak in types]
        # A new function each time: JAX would otherwise remember what the last one closed over.
        return body_of(jax.make_jaxpr(lambda *arrays: function(*arrays))(*arguments))


def trace(function: Callable[..., Any], like: Sequence[Tensor], in_rule: bool = False) -> Body:
    return _trace(function, [(x, x._weak) for x in like], in_rule)


def is_live(tracer: Any) -> bool:
    """Whether the trace that made a tracer is still running around us."""
    with take_current_trace() as running:
        # A trace that only wraps another has that one's frame.
        while running is not None and getattr(running, "frame", running) is not getattr(
            tracer._trace, "frame", tracer._trace
        ):
            running = getattr(running, "parent_trace", None)
    return running is not None


def only_reports(equation: Equation) -> bool:
    """Whether it has no effects but those of `jax.debug`, in no particular order."""
    return all(type(effect).__name__ == "DebugEffect" for effect in equation.effects)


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
    with _outside_our_traces(in_rule=True):
        jaxpr, constants, zeros = equation.params["jvp_jaxpr_fun"].call_wrapped(*[not flag for flag in active])
    return Body(jaxpr, constants), list(zeros)


class BackwardRule(NamedTuple):
    """A `custom_vjp` rule.

    `saving` is primals -> (residuals, outputs). `sources` has for each residual the operand of the equation that it is,
    or `None` if `saving` returns it. `pulling` is (residuals, cotangents) -> cotangents, less those flagged in `zeros`.
    """

    saving: Body
    sources: list[int | None]
    pulling: Body
    zeros: list[bool]


def backward_rule(equation: Equation, active: tuple[bool, ...], given: tuple[bool, ...]) -> BackwardRule:
    """The rule for the `active` arguments, where the `given` outputs have cotangents."""
    traced: dict[Any, Any] = vars(rule_origin(equation)).setdefault("traced_by_autodiff", {})
    if (active, given) not in traced:
        saving, (_, residuals, sources) = _saving_rule(equation, active)
        if equation.params["symbolic_zeros"] and traced.setdefault(active, residuals) is not residuals:
            raise NotImplementedError(
                f"from_jax: JAX {jax.__version__} has forgotten the residuals of the rule at {rule_source(equation)}, "
                "since it was traced again with other symbolic zeros. Take jax.jit off the function that calls it"
            )
        returned = iter(saving.jaxpr.outvars)
        variables = [next(returned) if at is None else equation.invars[at] for at in sources]
        known = {at: var.val for at, var in enumerate(variables) if isinstance(var, Literal)}
        given_to = zip([*saving.jaxpr.constvars, *saving.jaxpr.invars], saving.constants)
        constants = {var: x for var, x in given_to if not isinstance(x, jax.core.Tracer)}
        known |= {at: constants[var] for at, var in enumerate(variables) if at not in known and var in constants}
        traced[active, given] = BackwardRule(saving, list(sources), *_pulling_rule(equation, variables, known, given))
    return traced[active, given]  # type: ignore[no-any-return]


def _saving_rule(equation: Equation, active: Sequence[bool]) -> tuple[Body, Any]:
    global _generation
    before = None
    saving: Body | None
    with suppress(Exception):
        before = equation.params["out_trees"]()[1]
    try:
        with _outside_our_traces(in_rule=True):
            saving = Body(*equation.params["fwd_jaxpr_thunk"].call_wrapped(*active))
    except jax.errors.UnexpectedTracerError:
        if (saving := _saving_rule_with_closure(equation, active)) is None:
            raise
    layout = equation.params["out_trees"]()
    if equation.params["symbolic_zeros"] and before is not None and before is not layout[1]:
        # The residuals depend on `active`, but in JAX 0.10 an equation remembers only the layout that was traced last.
        # So this one must not come out of JAX's caches again.
        _generation = next(_generations)
    return saving, layout


def _saving_rule_with_closure(equation: Equation, active: Sequence[bool]) -> Body | None:
    """Newer versions refuse a rule that closes over a value of the jaxpr, which `jax.grad` itself never stages."""
    with suppress(KeyError):
        traces = inspect.getclosurevars(rule_origin(equation)).nonlocals["fn"]
        rule = inspect.getclosurevars(traces).nonlocals["fwd"]
        for store in filter(None, rule.stores):
            store.reset()
        types = [(var.aval, var.aval.weak_type) for var in equation.invars[equation.params["num_consts"] :]]
        return _trace(lambda *primals: rule.call_wrapped(*itertools.chain(*zip(primals, active))), types, True)
    return None


def _pulling_rule(
    equation: Equation, residuals: Sequence[Any], known: dict[int, Any], given: Sequence[bool]
) -> tuple[Body, list[bool]]:
    zeros: list[bool] = []

    def no_cotangent(var: Any) -> Any:
        symbolic = equation.params["symbolic_zeros"]
        return SymbolicZero(var.aval.to_tangent_aval()) if symbolic else np.zeros(var.aval.shape, jax.dtypes.float0)

    def pull_back(values: dict[int, Any], *arrays: Any) -> list[Any]:
        cotangents = iter(arrays[len(residuals) :])
        full = [next(cotangents) if flag else no_cotangent(var) for var, flag in zip(equation.outvars, given)]
        saved = [values.get(at, x) for at, x in enumerate(arrays[: len(residuals)])]
        pulled = equation.params["bwd"].call_wrapped(*saved, *full)
        if isinstance(pulled, tuple) and len(pulled) == 2 and isinstance(pulled[0], list):
            # Newer versions return the rule's logs as well.
            pulled = pulled[0]
        zeros[:] = [isinstance(x, Zero | SymbolicZero) for x in pulled]
        return [x for x, zero in zip(pulled, zeros) if not zero]

    types = [(var.aval, getattr(var.aval, "weak_type", False)) for var in residuals]
    types += [(var.aval, False) for var in itertools.compress(equation.outvars, given)]
    if known:
        # The rule may need what is known, such as a shape, in Python. If not, it may need JAX's methods on it.
        with suppress(Exception):
            return _trace(partial(pull_back, {at: _in_python(x) for at, x in known.items()}), types, True), zeros
    return _trace(partial(pull_back, {}), types, True), zeros


def _in_python(value: Any) -> Any:
    array = np.asarray(value)
    return array.item() if not array.ndim and array.dtype.kind in "bi" else array[()]


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith((*_LIBRARIES, "<frozen"))


def has_rule_of_jax(equation: Equation, name: str) -> bool:
    """Whether a `custom_jvp` call's rule is the function of that name in JAX's own source."""
    rule = equation.params["jvp_jaxpr_fun"].debug_info
    return bool(rule.func_name == name and (rule.func_filename or "").startswith(_JAX))


def calls_jax(equation: Equation, file: str, name: str) -> bool:
    """Whether the equation calls the function of that name in that file of JAX's own source."""
    info = body.jaxpr.debug_info if (body := callee(equation)) else None
    return info is not None and (info.func_filename, info.func_name) == (f"{_JAX}_src/{file}", name)


def has_trusted_rule(equation: Equation) -> bool:
    """Whether a `custom_jvp` call's rule is in JAX's own source, or in ours."""
    return (equation.params["jvp_jaxpr_fun"].debug_info.func_filename or "").startswith((_JAX, _OURS))


def rule_origin(equation: Equation) -> Any:
    """What the equations have in common that stem from one call of a function with a custom rule."""
    return (equation.params.get("jvp_jaxpr_fun") or equation.params["fwd_jaxpr_thunk"]).f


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
