"""Gradient checks that choose their own steps and tolerances. Only `strategies` and `gradient_test` need Hypothesis."""

import importlib
from typing import TYPE_CHECKING, Any

from autodiff.testing.claimed import check_derivative
from autodiff.testing.nests import check_grads
from autodiff.testing.properties import gradient_test
from autodiff.testing.verdicts import CannotJudgeError, GradientError, ResolutionWarning

if TYPE_CHECKING:
    from autodiff.testing import strategies as strategies

__all__ = ["CannotJudgeError", "GradientError", "ResolutionWarning", "check_derivative", "check_grads", "gradient_test"]


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return importlib.import_module(f"{__name__}.strategies")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
