"""Linear algebra, differentiable at every order. Matrices are the last two axes, and leading axes are a batch.

Compiled code cannot raise, so where NumPy raises `LinAlgError` over a matrix's values, the result is NaN or infinite.
"""

from autodiff.numpy.linalg.determinants import det, slogdet
from autodiff.numpy.linalg.elimination import cho_factor, cho_solve, lu, lu_factor, lu_solve
from autodiff.numpy.linalg.iterative import bicgstab, cg, gmres
from autodiff.numpy.linalg.matrix_functions import expm, logm, matrix_power, sqrtm
from autodiff.numpy.linalg.norms import matrix_norm, norm, vector_norm
from autodiff.numpy.linalg.pseudoinverse import lstsq, pinv
from autodiff.numpy.linalg.solving import inv, solve, solve_triangular, tridiagonal_solve
from autodiff.numpy.linalg.spectral import eigh, eigvalsh, svd, svdvals
from autodiff.numpy.linalg.triangular_factors import cholesky, qr

__all__ = [
    "bicgstab",
    "cg",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "gmres",
    "inv",
    "logm",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matrix_norm",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "tridiagonal_solve",
    "vector_norm",
]
