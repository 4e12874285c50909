"""Powers and the exponential of a matrix."""

import operator as python

from autodiff.core.operators import operator
from autodiff.core.tensor import Array, ArrayLike, as_tensor
from autodiff.numpy.linalg.matrices import (
    identity_like,
    require_matrices,
)
from autodiff.numpy.linalg.solving import inv


@operator
def matrix_power(a: ArrayLike, n: int) -> Array:
    """The product of `n` copies of `a`, or of its inverse if `n` is negative. `n` is a known integer."""
    x, n = as_tensor(a), python.index(n)
    require_matrices(x, square=True)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else identity_like(x)
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half
