"""Replaying a jaxpr on tensors, through a table of translations."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from autodiff.jax_import import effects, jaxprs, opaque, scopes
from autodiff.jax_import.conventions import imitated_mode, imitating
from autodiff.jax_import.jaxprs import Body, Equation, type_of
from autodiff.tracing.promotion import as_tensor
from autodiff.tracing.reading import known_value
from autodiff.tracing.tensor import Tensor
from autodiff.tracing.traces import state
from prims.ir.graph import Node, topological
from prims.ir.options import setting
from prims.ir.types import ArrayType, has_tangent, is_complex, is_float, is_key
from prims.primitives import build
from prims.primitives.constants import literal

# What JAX's tracers stand for, by their `id`.
Tracers = dict[int, Tensor]


@dataclass(frozen=True)
class Site:
    """An equation, and the call through which the user's code reached it, if it lies in a library's function."""

    equation: Equation
    caller: "Site | None"
    # A rule is imported late, and keeps the conventions under which its equation was.
    imitated: str | None = field(default_factory=imitated_mode)

    @property
    def name(self) -> str:
        return str(self.equation.primitive.name)

    @property
    def result(self) -> ArrayType:
        return type_of(self.equation.outvars[0])

    @property
    def line(self) -> str:
        # JAX caches a library's jaxprs, so their own lines are those of whoever called them first.
        return self.caller.line if self.caller else jaxprs.users_line(self.equation) or "an unknown line"

    @property
    def unknown_params(self) -> list[str]:
        """Those that the equation sets, and its translation has never heard of."""
        if (entry := _TRANSLATIONS.get(self.name)) is None:
            return []
        given = {name for name, value in self.equation.params.items() if value is not None}
        return sorted(given - entry.read - entry.ignored)

    @property
    def description(self) -> str:
        settings = f" with {', '.join(unknown)} set" if (unknown := self.unknown_params) else ""
        return f"{self.name}{settings}, at {self.line}"

    def run_in_jax(self, operands: Sequence[Tensor]) -> list[Tensor]:
        """The equation's results as JAX computes them. A derivative that reaches them is refused."""
        _refuse_effects(self)
        call = opaque.foreign_call(self.equation, self.description)
        if call.results or not self.equation.effects:
            return opaque.apply(call, operands)
        effects.append(call, operands)
        return []

    def replay(self, body: Body, arguments: Sequence[Tensor], tracers: Tracers | None = None) -> list[Tensor]:
        """Replay a jaxpr that the equation holds. Its effects join the chain of those around it."""
        with imitating(self.imitated):
            return _replay(body, arguments, None if jaxprs.is_users_function(body) else self, tracers or {})


# (site, *operands, **params) -> a tensor, a list of them, or `NotImplemented` to leave the equation to JAX, which
# then lends its rule.
Translation = Callable[..., Any]
# Any primitive may say where its result is to be placed.
_PLACEMENT = frozenset({"sharding", "out_sharding"})
# Our operators cannot compute on random keys. The translations of these only hand them on.
_TAKE_KEYS = frozenset({"autodiff_request", "call_hi_primitive", "random_gamma"})
# The translations that are right for complex numbers. On those, any other primitive lends its own rule.
_TAKE_COMPLEX = frozenset(
    """
    autodiff_request autodiff_call call_hi_primitive real imag conj complex fft convert_element_type stop_gradient
    add add_any sub neg mul div pow integer_pow square sqrt rsqrt abs sign eq ne select_n polynomial one_minus_square
    exp exp2 expm1 log log2 log1p logistic sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    copy stage pvary reshard name device_put sharding_constraint optimization_barrier iota
    reshape squeeze broadcast_in_dim transpose rev concatenate stack unstack split tile slice pad sort
    gather scatter scatter-add scatter-sub scatter-mul scatter_add scatter_sub scatter_mul dynamic_slice
    dynamic_update_slice reduce_sum reduce_prod cumsum cumprod dot_general conv_general_dilated reduce_window_sum
    cholesky triangular_solve qr lu tridiagonal_solve eig eigh svd
    """.split()  # noqa: SIM905
)


class _Entry(NamedTuple):
    translation: Translation
    read: frozenset[str]
    ignored: frozenset[str]


# In the place of a name: the translation of any primitive by its own rule.
LENDING = "*"
_TRANSLATIONS: dict[str, _Entry] = {}
_arguments: ContextVar[frozenset[Node]] = ContextVar("arguments", default=frozenset())


def translates(*names: str, ignoring: str = "") -> Callable[[Translation], Translation]:
    """The translation is given the params that it names. `ignoring` lists those that cannot change its result.

    An equation that sets any other param is left to JAX.
    """

    def register(translation: Translation) -> Translation:
        read = frozenset(inspect.getfullargspec(translation).kwonlyargs)
        _TRANSLATIONS.update(dict.fromkeys(names, _Entry(translation, read, _PLACEMENT.union(ignoring.split()))))
        return translation

    return register


def importing(arguments: Sequence[Tensor]) -> AbstractContextManager[None]:
    return setting(_arguments, frozenset(x._node for x in arguments))


def may_be_active(x: Tensor) -> bool:
    """False for the imported function's own constants, which no transform can differentiate."""
    if not has_tangent(x.dtype) or x._node.level:
        return has_tangent(x.dtype)
    # `gradients` may be taken in an argument that depends on no input.
    return any(node in _arguments.get() or isinstance(node.known, jax.core.Tracer) for node in topological([x._node]))


def holds(x: Tensor, table: Any) -> bool:
    """Whether `x` is a constant with the entries of one of JAX's tables of coefficients."""
    value = None if may_be_active(x) else known_value(x)
    return value is not None and np.array_equal(value, table)


def widened(x: Tensor) -> Tensor:
    """A narrow float as float32. What JAX computes in one step must not be rounded at each of ours."""
    return Tensor(build.convert(x._node, np.dtype(np.float32))) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def zeros(type_: ArrayType) -> Tensor:
    return Tensor(build.zeros(type_))


def replay(body: Body, arguments: Sequence[Tensor]) -> list[Tensor]:
    """The jaxpr's outputs. A jaxpr states every conversion, so no tensor in it is weak."""
    with scopes.within(scopes.NONE):
        return effects.tied(lambda: _replay(body, arguments, None, {}))


def _replay(body: Body, arguments: Sequence[Tensor], caller: Site | None, tracers: Tracers) -> list[Tensor]:
    jaxpr = body.jaxpr
    given = [*map(_constant, body.constants), *arguments]
    values = {var: Tensor(x._node) for var, x in zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True)}
    tracers = tracers | {id(value): x for value, x in zip(body.constants, given) if isinstance(value, jax.core.Tracer)}

    def read(var: Any) -> Tensor:
        if not isinstance(var, Literal):
            return values[var]
        type_ = type_of(var)
        if getattr(var.val, "dtype", None) == jax.dtypes.float0:
            return zeros(type_)
        return as_tensor(var.val) if is_key(type_.dtype) else Tensor(literal(var.val, type_.dtype))

    with state.replaced(in_operator=True), scopes.within((values, tracers, *scopes.current())):
        for equation in jaxpr.eqns:
            results = _translate(Site(equation, caller), [read(var) for var in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]


def _constant(value: Any) -> Tensor:
    if isinstance(value, jax.Array | Tensor):
        return as_tensor(value)
    array = np.asarray(value)
    return as_tensor(np.zeros(array.shape, bool) if array.dtype == jax.dtypes.float0 else array)


def _translate(site: Site, operands: list[Tensor]) -> list[Tensor]:
    equation = site.equation
    holds_jaxprs = jaxprs.holds_jaxprs(equation)
    if not holds_jaxprs:
        _refuse_effects(site)
    types = [type_of(var) for var in equation.outvars]
    dtypes = [x.dtype for x in [*map(type_of, equation.invars), *types]]
    on_keys, on_complex = any(map(is_key, dtypes)), any(map(is_complex, dtypes))
    fits = (not on_keys or site.name in _TAKE_KEYS) and (not on_complex or site.name in _TAKE_COMPLEX)
    results: Any = NotImplemented
    entry = _TRANSLATIONS.get(site.name)
    if entry and (holds_jaxprs or fits) and not site.unknown_params:
        params = {name: value for name, value in equation.params.items() if name in entry.read}
        results = entry.translation(site, *operands, **params)
    if results is NotImplemented:
        results = _TRANSLATIONS[LENDING].translation(site, *operands)
    listed = [results] if isinstance(results, Tensor) else results
    if [y.shape for y in listed] != [type_.shape for type_ in types]:
        raise NotImplementedError(f"from_jax: this form of JAX's {site.name}, at {site.line}, cannot be imported")
    return [Tensor(build.convert(y._node, type_.dtype)) for y, type_ in zip(listed, types)]


def _refuse_effects(site: Site) -> None:
    if not jaxprs.only_reports(site.equation):
        raise NotImplementedError(
            f"from_jax: {site.name}, at {site.line}, has a side effect that must keep its order or happen exactly "
            "once, and our programs merge, move and repeat equations. Move it out of the imported function; "
            "jax.debug.print and jax.debug.callback may stay, without ordered=True"
        )
