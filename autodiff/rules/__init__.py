"""Derivative rules: their kinds, the two modes that apply them, and the named gradients of the linear operators."""

from autodiff.rules import (  # noqa: F401
    arithmetic,
    checkpointing,
    control,
    convolution,
    forward,
    gathering,
    joining,
    movement,
    products,
    reverse,
    slicing,
)
from autodiff.rules.public import stack_double_grad, stack_grad

__all__ = ["stack_double_grad", "stack_grad"]
