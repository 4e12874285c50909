"""The other names that NumPy and the array API standard have for the same functions."""

from autodiff.numpy.arithmetic import abs as absolute, divide as true_divide
from autodiff.numpy.joining import concatenate as concat
from autodiff.numpy.logic import (
    invert as bitwise_invert,
    invert as bitwise_not,
    left_shift as bitwise_left_shift,
    right_shift as bitwise_right_shift,
)
from autodiff.numpy.powers import power as pow
from autodiff.numpy.reductions import max as amax, min as amin
from autodiff.numpy.reshaping import transpose as permute_dims

__all__ = [
    "absolute",
    "amax",
    "amin",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_right_shift",
    "concat",
    "permute_dims",
    "pow",
    "true_divide",
]
