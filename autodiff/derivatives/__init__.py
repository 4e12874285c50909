"""Derivatives on nodes alone: requests, the kinds of rule, the two modes, and the rules of the linear operators."""

from autodiff.derivatives import (  # noqa: F401
    arithmetic,
    checkpointing,
    complex_numbers,
    control,
    convolution,
    fourier,
    gathering,
    joining,
    movement,
    products,
    slicing,
)
