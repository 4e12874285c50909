"""The decorators that give a function a name in the program, or a derivative rule."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import jax

from autodiff import numpy as xp, planner
from autodiff.derivatives.custom import custom_call
from autodiff.derivatives.linearity import LinearMap
from autodiff.extending.calls import Signature, call_with_rule, static_key
from autodiff.tracing.bodies import trace_body, tracing_body
from autodiff.tracing.errors import user_facing
from autodiff.tracing.operators import deliver
from autodiff.tracing.promotion import as_inexact, as_tensor, int_tuple
from autodiff.tracing.recording import Argnums, Function, as_argument, flatten, matching, transformed
from autodiff.tracing.sources import defined_at
from autodiff.tracing.tensor import Tensor
from prims.ir.graph import Node
from prims.ir.program import Program
from prims.ir.types import has_tangent
from prims.primitives import build
from prims.primitives.constants import literal
from prims.primitives.control import call

_named_call = functools.cache(call)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", None) or _name_of(getattr(function, "func", type(function))))


def _derivatives(rule: str, what: str, given: Any, like: Any) -> list[Node]:
    """What a rule returned for the values `like`. `None` is zero, and what is given for an integer is not read."""

    def filled(derivative: Any, value: Any) -> Any:
        if derivative is None or (isinstance(value, Tensor) and not has_tangent(value.dtype)):
            return jax.tree.map(lambda x: Tensor(build.zeros(x._node.type)) if has_tangent(x.dtype) else x, value)
        return derivative

    leaves, structure = jax.tree.flatten(like)
    try:
        given = jax.tree.map(filled, given, like, is_leaf=lambda x: x is None)
    except ValueError:
        raise TypeError(
            f"{rule}: the {what} has the structure {jax.tree.structure(given)}; give it the structure {structure}"
        ) from None
    checked = matching(rule, what, given, leaves, structure)
    return [node if has_tangent(node.dtype) else literal(False) for node in checked]


def _second_of_pair(rule: str, second: str, returned: Any, outputs: Any) -> Any:
    """Check that a rule returned (the function's output, something), and give that something."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(f"{rule} must return a pair (output, {second})")
    matching(rule, "output", returned[0], *jax.tree.flatten(outputs))
    return returned[1]


def _forward_rule(name: str, jvp: Function | None) -> Function:
    def rule(primals: Any, tangents: Any, outputs: Any) -> list[Node]:
        if jvp is None:
            raise TypeError(f"{name} is differentiated, but has no rule yet; give it one with {name}.defjvp")
        what = f"the jvp rule of {name}"
        return _derivatives(what, "tangent", _second_of_pair(what, "tangent", jvp(primals, tangents), outputs), outputs)

    return rule


class _Decorator:
    # The file and line of the rule.
    source = ""

    def __init__(self, fun: Function) -> None:
        if not callable(fun):
            raise TypeError(f"{type(self).__name__}: expected a function, got {type(fun).__name__}")
        functools.update_wrapper(self, fun, updated=())
        self._function, self._name = fun, _name_of(fun)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class _WithStaticArguments(_Decorator):
    def __init__(self, fun: Function, nondiff_argnums: Argnums = (), nondiff_argnames: Sequence[str] = ()) -> None:
        super().__init__(fun)
        self._static = set(int_tuple(nondiff_argnums))
        for name in nondiff_argnames:
            names = list(inspect.signature(fun).parameters)
            if name not in names:
                raise ValueError(f"{type(self).__name__}: {self._name} has no argument {name!r} for nondiff_argnames")
            self._static.add(names.index(name))

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules take every argument by position, defaults included."""
        try:
            signature = inspect.signature(self._function, follow_wrapped=bool(kwargs))
        except ValueError:
            signature = inspect.signature(lambda *args: None)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if named := bound.kwargs.keys() & kwargs.keys():
            raise TypeError(f"{self._name}: its rule takes arguments by position, and {min(named)!r} has none")
        return bound.args

    def _split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...], Function]:
        """The static arguments, the others, and a function that puts values in the place of those others."""
        args = self._by_position(args, kwargs)
        if not all(-len(args) <= at < len(args) for at in self._static):
            raise TypeError(
                f"{self._name}: nondiff_argnums={sorted(self._static)}, but there are {len(args)} arguments"
            )
        static = {at % len(args) for at in self._static}

        def merged(values: Sequence[Any]) -> list[Any]:
            remaining = iter(values)
            return [arg if at in static else next(remaining) for at, arg in enumerate(args)]

        dynamic = tuple(arg for at, arg in enumerate(args) if at not in static)
        return tuple(args[at] for at in sorted(static)), dynamic, merged


class custom_jvp(_WithStaticArguments):
    """A function whose derivatives, in every mode and at every order, come from the rule given to `defjvp`."""

    _jvp: Function | None = None

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(*nondiff_args, primals, tangents)` returns `(output, tangent)`, and is linear in `tangents`."""
        self._jvp, self.source = jvp, defined_at(jvp)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """One rule for each argument: `jvp(tangent, output, *primals)` returns that argument's term, `None` is zero."""
        if self._static:
            raise TypeError(f"{self._name}: defjvps cannot be used with nondiff_argnums; use defjvp")

        def jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
            if len(jvps) != len(primals):
                raise TypeError(f"{self._name}: defjvps was given {len(jvps)} rules for {len(primals)} arguments")
            output = self(*primals)
            terms = [rule(tangent, output, *primals) for rule, tangent in zip(jvps, tangents) if rule is not None]
            return output, jax.tree.map(lambda *parts: functools.reduce(xp.add, parts), *terms) if terms else None

        self._jvp, self.source = jvp, defined_at(*filter(None, jvps))

    @user_facing
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        static, dynamic, merged = self._split(args, kwargs)
        signature = Signature(
            custom_call("custom_jvp"),
            self._name,
            (self, static_key(static)),
            lambda values: self._function(*merged(values)),
            _forward_rule(self._name, self._jvp and functools.partial(self._jvp, *static)),
            source=self.source,
        )
        return call_with_rule(signature, *flatten(self._name, "args", dynamic))


class custom_vjp(_WithStaticArguments):
    """A function whose gradient comes from the rules given to `defvjp`.

    If the backward rule is linear in the cotangent, forward mode uses its transpose; otherwise that is an error.
    """

    _rules: tuple[Function, Function] | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` returns `(output, residuals)`; `bwd(*nondiff_args, residuals, cotangent)` returns a tuple.

        That tuple has a cotangent for each differentiable argument, or `None` for zero.
        """
        self._rules, self.source = (fwd, bwd), defined_at(bwd, fwd)

    @user_facing
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        static, dynamic, merged = self._split(args, kwargs)
        name, rules = self._name, self._rules

        def rule(primals: Any, cotangent: Any, outputs: Any) -> list[Node]:
            if rules is None:
                raise TypeError(f"{name} is differentiated, but has no rule yet; give it one with {name}.defvjp")
            fwd, bwd = rules
            residuals = _second_of_pair(f"the fwd rule of {name}", "residuals", fwd(*merged(primals)), outputs)
            return _per_argument(f"the bwd rule of {name}", bwd(*static, residuals, cotangent), primals)

        function = lambda values: self._function(*merged(values))
        key = (self, static_key(static))
        signature = Signature(custom_call("custom_vjp", True), name, key, function, rule, True, source=self.source)
        return call_with_rule(signature, *flatten(name, "args", dynamic))


def _per_argument(rule: str, cotangents: Any, primals: tuple[Any, ...]) -> list[Node]:
    if not isinstance(cotangents, tuple | list) or len(cotangents) != len(primals):
        raise TypeError(f"{rule} must return a tuple with one cotangent for each of the {len(primals)} arguments")
    return _derivatives(rule, "cotangent", tuple(cotangents), primals)


class composite(_Decorator):
    """A function that stays one equation, under its own name, until the program is decomposed into primitives.

    Positional arguments are pytrees of arrays. Keyword arguments are static, and rules get them too. Without a rule it
    has the derivative of its parts. It takes one rule, which must be the true derivative: the planner may reorder
    mixed partials, and derives the other mode from the rule.
    """

    _jvp: Function | None = None
    _gradient: Function | None = None
    _linear = False

    def _require_no_rule(self) -> None:
        if self._jvp or self._gradient:
            raise ValueError(f"{self._name} already has a derivative rule, and that one serves both modes")

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(primals, tangents, **static)` returns `(output, tangent)`, and is linear in `tangents`."""
        self._require_no_rule()
        self._jvp, self.source = jvp, defined_at(jvp)
        return jvp

    def defgrad(self, gradient: Function) -> Function:
        """`gradient(cotangent, *args, **static)` returns the only argument's cotangent, or a tuple for several."""
        self._require_no_rule()
        self._gradient, self.source = gradient, defined_at(gradient)
        return gradient

    def deftranspose(self, transpose: Function) -> Function:
        """For a linear function: `transpose(cotangent, **static)` returns what the rule of `defgrad` would."""
        self.defgrad(lambda cotangent, *_, **static: transpose(cotangent, **static))
        self._linear, self.source = True, defined_at(transpose)
        return transpose

    @user_facing
    def __call__(self, *args: Any, **static: Any) -> Any:
        name, (leaves, structure) = self._name, flatten(self._name, "args", args)
        function: Function = lambda values: self._function(*values, **static)
        gradient = self._gradient
        if self._jvp is None and gradient is None:
            with tracing_body(name) as trace:
                inputs = trace.standing_for([trace.input(x._node.type, x._weak, x._node) for x in leaves], leaves)
                body = trace.close(function(structure.unflatten(inputs)))
            operands = [*[x._node for x in leaves], *body.captured]
            return deliver(body.unflatten(_named_call(name).bind(operands, {"body": body.program})))

        def backward(primals: Any, cotangent: Any, _outputs: Any) -> list[Node]:
            assert gradient is not None
            if self._linear:
                _require_linear(name, function, primals)
            pulled = gradient(cotangent, *primals, **static)
            return _per_argument(f"the gradient rule of {name}", (pulled,) if len(primals) == 1 else pulled, primals)

        rule = _forward_rule(name, functools.partial(self._jvp, **static)) if self._jvp else backward
        key = (self, static_key(static))
        signature = Signature(
            custom_call(name), name, key, function, rule, not self._jvp, exact=True, source=self.source
        )
        return call_with_rule(signature, leaves, structure)


def _require_linear(name: str, function: Function, primals: tuple[Any, ...]) -> None:
    leaves, structure = jax.tree.flatten((primals,))
    program = trace_body(name, function, leaves, structure).program
    arguments = [x for x in program.inputs[: len(leaves)] if has_tangent(x.dtype)]
    others = [x for x in program.inputs if x not in arguments]
    planned = planner.plan(Program([*others, *arguments], program.outputs), len(arguments))
    if fault := LinearMap(planned, len(arguments)).fault:
        raise TypeError(
            f"{name} has a transpose, so it must be linear in its arguments, but it {fault}. Use defgrad or defjvp"
        )


def elementwise(value: Function, derivative: Function) -> Function:
    """A function of one array that acts entry by entry, from its `value` and its first `derivative`.

    All higher orders follow, at polynomial cost. `derivative` may call the new function, and `value` is never
    differentiated. Integers are taken as floats. If it is given complex numbers, `value` must be holomorphic.
    """
    name = _name_of(value)

    def checked(values: tuple[Any, ...]) -> Tensor:
        result = as_tensor(value(*values))
        if result.shape != values[0].shape:
            raise ValueError(
                f"elementwise: {name} turns {values[0]._node.type} into {result._node.type}; it must keep the shape"
            )
        return result

    def jvp(primals: Any, tangents: Any, output: Tensor) -> list[Node]:
        tangent = xp.astype(derivative(*primals) * tangents[0], output.dtype)
        return _derivatives(f"the derivative of {name}", "tangent", tangent, output)

    if not callable(derivative):
        raise TypeError(f"elementwise: expected a function as the derivative, got {type(derivative).__name__}")
    signature = Signature(
        custom_call("elementwise"), name, checked, checked, jvp, exact=True, source=defined_at(derivative)
    )
    one_array = jax.tree.structure((0,))
    return transformed(
        value, "elementwise", lambda x: call_with_rule(signature, [as_inexact(as_argument(x))], one_array)
    )
