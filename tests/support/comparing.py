"""Running a function on the interpreter, and comparing trees of arrays."""

import jax
import numpy as np

import autodiff as ad


def interpreted(function, *arrays, stage="planned", **options):
    with ad.options(**options):
        return ad.make_program(function, stage)(*arrays).interpret(*arrays)


def assert_same(got, expected, tolerance=1e-11):
    got, expected = jax.tree.leaves(got), jax.tree.leaves(expected)
    assert len(got) == len(expected)
    for a, b in zip(map(np.asarray, got), map(np.asarray, expected)):
        assert (a.shape, a.dtype.kind) == (b.shape, b.dtype.kind)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def nested(transform, function, order):
    for _ in range(order):
        function = transform(function)
    return function
