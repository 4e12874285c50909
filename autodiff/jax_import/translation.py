"""Replaying a jaxpr on tensors, through a table of translations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from autodiff.core.tensor import Tensor, as_tensor
from autodiff.core.tracing import state
from autodiff.jax_import import jaxprs, opaque
from autodiff.jax_import.jaxprs import Body, Equation, type_of
from prims import build
from prims.ir.types import ArrayType, is_key
from prims.primitives.constants import literal


@dataclass(frozen=True)
class Site:
    """An equation, and the call through which the user's code reached it, if it lies in a library's function."""

    equation: Equation
    caller: "Site | None"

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

    def replay(self, body: Body, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Replay a jaxpr that the equation holds."""
        return replay(body, arguments, None if jaxprs.is_users_function(body) else self)


# (site, *operands, **params) -> a tensor, a list of them, or `NotImplemented` to leave the equation to JAX.
Translation = Callable[..., Any]
_TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        _TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def zeros(type_: ArrayType) -> Tensor:
    return Tensor(build.zeros(type_))


def replay(body: Body, arguments: Sequence[Tensor], caller: Site | None = None) -> list[Tensor]:
    """The jaxpr's outputs. A jaxpr states every conversion, so no tensor in it is weak."""
    jaxpr, before = body.jaxpr, state.in_operator
    given = [*map(_constant, body.constants), *arguments]
    values = {var: Tensor(x._node) for var, x in zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True)}

    def read(var: Any) -> Tensor:
        if not isinstance(var, Literal):
            return values[var]
        type_ = type_of(var)
        if getattr(var.val, "dtype", None) == jax.dtypes.float0:
            return zeros(type_)
        return as_tensor(var.val) if is_key(type_.dtype) else Tensor(literal(var.val, type_.dtype))

    try:
        state.in_operator = True
        for equation in jaxpr.eqns:
            results = _translate(Site(equation, caller), [read(var) for var in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]
    finally:
        state.in_operator = before


def _constant(value: Any) -> Tensor:
    if isinstance(value, jax.Array):
        return as_tensor(value)
    array = np.asarray(value)
    return as_tensor(np.zeros(array.shape, bool) if array.dtype == jax.dtypes.float0 else array)


def _translate(site: Site, operands: list[Tensor]) -> list[Tensor]:
    equation = site.equation
    holds_jaxprs = any(True for _ in jaxprs_in_params(equation.params))
    _check(site, holds_jaxprs)
    types = [type_of(var) for var in equation.outvars]
    on_keys = any(is_key(x.dtype) for x in [*map(type_of, equation.invars), *types])
    results: Any = NotImplemented
    if site.name in _TRANSLATIONS and (holds_jaxprs or not on_keys):
        results = _TRANSLATIONS[site.name](site, *operands, **equation.params)
    if results is NotImplemented:
        _refuse_effects(site)
        results = opaque.apply(equation, site.line, operands)
    listed = [results] if isinstance(results, Tensor) else results
    if [y.shape for y in listed] != [type_.shape for type_ in types]:
        raise NotImplementedError(f"from_jax: this form of JAX's {site.name}, at {site.line}, cannot be imported")
    return [Tensor(build.convert(y._node, type_.dtype)) for y, type_ in zip(listed, types)]


def _check(site: Site, holds_jaxprs: bool) -> None:
    if not holds_jaxprs:
        _refuse_effects(site)
    for var in (*site.equation.invars, *site.equation.outvars):
        # Derivatives pass through floats alone, so one would vanish in a complex intermediate.
        if jax.numpy.issubdtype(var.aval.dtype, np.complexfloating):
            raise TypeError(
                f"from_jax: {site.name}, at {site.line}, works on complex numbers, which are not supported; carry "
                "the real and imaginary parts as two real arrays"
            )


def _refuse_effects(site: Site) -> None:
    if site.equation.effects:
        raise NotImplementedError(
            f"from_jax: {site.name}, at {site.line}, has a side effect, and our programs have none: they drop, merge "
            "and repeat equations. Move it out of the imported function"
        )
