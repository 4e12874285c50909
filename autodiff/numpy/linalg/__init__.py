"""Linear algebra, differentiable at every order. Matrices are the last two axes, and leading axes are a batch.

Compiled code cannot raise, so where NumPy raises `LinAlgError` over a matrix's values, the result is NaN or infinite.
"""

from autodiff.numpy.linalg.determinants import det, slogdet
from autodiff.numpy.linalg.elimination import cho_factor, cho_solve, lu, lu_factor, lu_solve
from autodiff.numpy.linalg.general_spectra import eig, eigvals
from autodiff.numpy.linalg.iterative import bicgstab, cg, gmres
from autodiff.numpy.linalg.matrix_functions import expm, logm, matrix_power, sqrtm
from autodiff.numpy.linalg.norms import matrix_norm, norm, vector_norm
from autodiff.numpy.linalg.pseudoinverse import lstsq, pinv
from autodiff.numpy.linalg.solving import inv, solve, solve_triangular, tridiagonal_solve
from autodiff.numpy.linalg.spectral import eigh, eigvalsh, svd, svdvals
from autodiff.numpy.linalg.standard import cross, diagonal, matrix_rank, outer, trace
from autodiff.numpy.linalg.triangular_factors import cholesky, qr
from autodiff.numpy.products import matmul, tensordot, vecdot
from autodiff.numpy.reshaping import matrix_transpose

__all__ = [
    "bicgstab",
    "cg",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "gmres",
    "inv",
    "logm",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "tridiagonal_solve",
    "vecdot",
    "vector_norm",
]
