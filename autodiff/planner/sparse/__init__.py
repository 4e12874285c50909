"""Sparse matrices. A function goes in, and the entries of its Jacobian that its structure leaves nonzero come out.

in:  x[1:] * x[:-1]
out: x[i + 1] at (i, i), and x[i] at (i, i + 1)
"""
