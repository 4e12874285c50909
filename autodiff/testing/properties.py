"""`gradient_test`: a function and its strategies as a pytest test."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autodiff.testing.claimed import check_derivative
from autodiff.testing.nests import check_grads
from autodiff.testing.verdicts import CannotJudgeError, GradientError

Function = Callable[..., Any]


class _Source(str):
    """Python source that prints as itself inside a container."""

    def __repr__(self) -> str:
        return str(self)


def _source(leaf: Any) -> Any:
    """An expression for an array, exact to the last bit."""
    if not isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return leaf
    if not leaf.size:
        return _Source(f"np.zeros({leaf.shape}, '{leaf.dtype}')")
    entries = repr(np.asarray(leaf).tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return _Source(f"np.array({entries}, '{leaf.dtype}')")


def gradient_test(
    *arguments: Any,
    derivative: Function | Sequence[Function] | None = None,
    max_examples: int = 25,
    **options: Any,
) -> Callable[[Function], Function]:
    """Turn a function into a test of its derivatives. `arguments` are Hypothesis strategies, one per argument.

    Use it as a decorator, or as `test_f = gradient_test(arrays())(f)`. `options` go to `check_grads`, or to
    `check_derivative` if a `derivative` is given. A failure shrinks to a small example, and ends with a line that
    repeats it: `test_f.check(*args)`. Points that cannot be judged are set aside; if most are, the test fails.
    """
    from hypothesis.strategies import SearchStrategy

    if not arguments or not all(isinstance(argument, SearchStrategy) for argument in arguments):
        raise TypeError("gradient_test: give one strategy per argument, as in @gradient_test(strategies.arrays())")
    inspect.signature(check_grads if derivative is None else check_derivative).bind_partial(**options)

    def decorate(f: Function) -> Function:
        def check(*args: Any) -> None:
            if derivative is None:
                check_grads(f, args, **options)
            else:
                check_derivative(f, derivative, args, **options)

        def test() -> None:
            name = next((key for key, value in namespace.items() if value is test), test.__name__)
            _search(check, name, arguments, max_examples)

        # Not `functools.wraps`: pytest would take the function's parameters for fixtures.
        for attribute in functools.WRAPPER_ASSIGNMENTS:
            if attribute != "__annotations__" and hasattr(f, attribute):
                setattr(test, attribute, getattr(f, attribute))
        test.check = check  # type: ignore[attr-defined]
        namespace = inspect.stack(0)[1].frame.f_globals
        return test

    return decorate


def _search(check: Function, name: str, arguments: Sequence[Any], max_examples: int) -> None:
    import hypothesis

    judged, doubts = 0, []

    @hypothesis.settings(
        max_examples=max_examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(args=hypothesis.strategies.tuples(*arguments))
    def gradients_are_right(args: tuple[Any, ...]) -> None:
        nonlocal judged
        try:
            check(*args)
            judged += 1
        except CannotJudgeError as doubt:
            doubts.append(doubt)
        except GradientError as error:
            written = ", ".join(repr(jax.tree.map(_source, arg)) for arg in args)
            error.args = (f"{error}\nTo reproduce: {name}.check({written})",)
            raise

    gradients_are_right()
    if len(doubts) > judged:
        raise CannotJudgeError(
            f"only {judged} of {judged + len(doubts)} examples could be judged; draw them from where the function is "
            f"smooth. The last: {doubts[-1]}"
        )
