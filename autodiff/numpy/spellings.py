"""The other names that NumPy, SciPy, JAX and the array API standard have for the same functions."""

from autodiff.numpy.activations import hard_silu as hard_swish, silu as swish, soft_sign as softsign
from autodiff.numpy.arithmetic import abs as absolute, divide as true_divide
from autodiff.numpy.complex_numbers import conj as conjugate
from autodiff.numpy.hyperbolic import acosh as arccosh, asinh as arcsinh, atanh as arctanh
from autodiff.numpy.joining import concatenate as concat
from autodiff.numpy.logic import (
    invert as bitwise_invert,
    invert as bitwise_not,
    left_shift as bitwise_left_shift,
    right_shift as bitwise_right_shift,
)
from autodiff.numpy.polar import atan2 as arctan2
from autodiff.numpy.powers import power as pow
from autodiff.numpy.reductions import max as amax, min as amin
from autodiff.numpy.reshaping import transpose as permute_dims
from autodiff.numpy.rounding import remainder as mod, round as around, trunc as fix
from autodiff.numpy.running import logcumsumexp as cumlogsumexp
from autodiff.numpy.sigmoids import sigmoid as expit
from autodiff.numpy.trigonometric import (
    acos as arccos,
    asin as arcsin,
    atan as arctan,
    deg2rad as radians,
    rad2deg as degrees,
)

__all__ = [
    "absolute",
    "amax",
    "amin",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_right_shift",
    "concat",
    "conjugate",
    "cumlogsumexp",
    "degrees",
    "expit",
    "fix",
    "hard_swish",
    "mod",
    "permute_dims",
    "pow",
    "radians",
    "softsign",
    "swish",
    "true_divide",
]
