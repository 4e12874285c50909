import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import autodiff as ad
from tests.support.against_jax import assert_trees_close, check_import, interpreted

X = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4))
ROWS = np.array([2, 0, 7, -1, 0])
WINDOW_STARTS = np.array([[1, 0], [3, 2], [-1, 1], [2, 1]])


def each(module, names):
    return lambda x: [getattr(module, name)(x) for name in names.split()]


def position(x):
    """An index that is not known while tracing."""
    return (x[0, 0] > 0).astype(np.int32)


def gather_windows(x, mode):
    numbers = lax.GatherDimensionNumbers((0, 2), (), (1, 0))
    return lax.gather(x, WINDOW_STARTS, numbers, (2, 2), mode=mode, fill_value=0.5)


def scatter_windows(x, mode):
    numbers = lax.ScatterDimensionNumbers((0, 2), (), (1, 0))
    return lax.scatter_add(x, WINDOW_STARTS, jnp.sin(x[:2, :, None] * x[2, :2]), numbers, mode=mode)


def definite(x):
    return x @ x.T + np.eye(len(x))


def convolve(x, **options):
    return lax.conv_general_dilated(jnp.stack([x, x * x]), x.reshape(2, 3, 2), (1,), **options)


CASES = {
    "exponential": each(lax, "exp exp2 expm1 log log1p sqrt rsqrt cbrt square logistic erf erfc lgamma digamma"),
    "trigonometric": each(lax, "sin cos tan asin acos atan sinh cosh tanh asinh atanh"),
    "rounding": lambda x: [x * f(9 * x - 4) for f in (lax.floor, lax.ceil, lax.round, jnp.round, lax.sign, lax.abs)],
    "binary": lambda x: [f(x, x[0] + 0.01) for f in (jnp.arctan2, jnp.power, jnp.fmod, jnp.maximum, jnp.minimum)],
    "powers": lambda x: [x**3, x**-2, x**2.5, 2.0**x, x ** np.arange(4), special.polygamma(1, x), jnp.arccosh(1 + x)],
    "choices": lambda x: [lax.clamp(0.3, x, 0.6), lax.select_n((3 * x).astype(int), x, x * x, -x)],
    "integers": lambda x: [x * f((20 * x).astype(int) - 9, 3) for f in (lax.div, lax.rem, jnp.mod, jnp.right_shift)],
    "activations": lambda x: each(jax.nn, "relu relu6 softplus silu elu selu gelu mish log_sigmoid leaky_relu")(
        x - 0.5
    ),
    "softmax": lambda x: [jax.nn.softmax(x, 0), jax.nn.log_softmax(x), jax.nn.logsumexp(x, 1), jnp.logaddexp(x, x[0])],
    "masked softmax": lambda x: [jax.nn.softmax(x, where=x > 0.3), jax.nn.logsumexp(x, (0, 1), b=x)],
    "moves": lambda x: [x.T, x[::-1, 1::2], lax.reshape(x, (12,), (1, 0)), jnp.tile(x, (2, 1)), x[None].squeeze(0)],
    "joins": lambda x: [jnp.stack([x, x * x], 1), jnp.unstack(x), jnp.split(x, [1, 3], 1), jnp.vstack([x, x[:0]])],
    "pad": lambda x: [lax.pad(x, fill, [(1, -1, 1), (-2, 2, 0)]) for fill in (0.0, x[0, 0])],
    "reductions": lambda x: [x.sum(0), x.prod(1), x.max(), x.min(0), x.var(), x.argmax(1), (x > 0.5).any(0)],
    "cumulative": lambda x: [f(x, 1, reverse=True) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cumlogsumexp)],
    "order": lambda x: [jnp.sort(x, 0), lax.top_k(x, 2), lax.top_k(x // 0.5, 3), lax.sort((x // 0.5, -x), num_keys=2)],
    "products": lambda x: [
        x @ x.T,
        jnp.einsum("ab,cb->bca", x, x),
        lax.dot_general(x, x, (((0,), (0,)), ((1,), (1,)))),
    ],
    "gather": lambda x: [x[ROWS % 3], x.at[:, ROWS].get(mode="clip"), jnp.take_along_axis(x, x.argsort(1), 1)],
    "diagonals": lambda x: [jnp.diag(x), jnp.diagonal(x @ x.T), jnp.trace(x), jnp.diag(x[0]), jnp.triu(x)],
    "solves": lambda x: [jnp.linalg.solve(definite(x), x), each(jnp.linalg, "inv det slogdet")(definite(x))],
    "large determinant": lambda x: jnp.linalg.det(definite(x.T)),
    "factors": lambda x: [each(jnp.linalg, "cholesky eigvalsh")(definite(x)), each(jnp.linalg, "svdvals qr")(x.T)],
    "vectors": lambda x: [y**2 for y in (*jnp.linalg.eigh(definite(x)), *jnp.linalg.svd(x, full_matrices=False))],
    "triangular": lambda x: [
        lax.linalg.triangular_solve(definite(x), x if left else x.T, left_side=left, transpose_a=True, lower=left)
        for left in (True, False)
    ],
    "gather windows": lambda x: [gather_windows(x, mode) for mode in ("clip", "fill")],
    "scatter": lambda x: [x.at[ROWS].add(x[1]), x.at[:, ROWS[:3]].set(x[:, :3]), x.at[1, 1:3].subtract(x[0, 0])],
    "scatter extremes": lambda x: [x.at[ROWS[:3]].max(1 - x), x.at[ROWS[:3]].min(1 - x), x.at[1].multiply(x[0])],
    "scatter windows": lambda x: [scatter_windows(x, mode) for mode in ("clip", "drop")],
    "batched indexing": lambda x: jax.vmap(lambda row, i: (row[i], row.at[i].add(row[0])), (1, 0))(x, ROWS[:4] % 3),
    "dynamic slice": lambda x: [lax.dynamic_slice(x, (i, 3 * i), (2, 2)) for i in (1, position(x))],
    "dynamic update": lambda x: [lax.dynamic_update_slice(x, x[:, :2] ** 2, (i, 3 * i)) for i in (1, position(x))],
    "convolution": lambda x: convolve(x, padding=[(-1, 2)], lhs_dilation=(2,), rhs_dilation=(2,)),
    "convolution by batch groups": lambda x: convolve(x, padding="SAME", batch_group_count=2),
    "pooling": lambda x: [
        lax.reduce_window(x, start, f, (2, 3), (1, 2), "SAME") for start, f in ((0.0, lax.add), (-np.inf, lax.max))
    ],
    "empty and 0-D": lambda x: [x[:0] @ x.T, x[:0].sum(0), x[ROWS[:0]], x[0, 0][None], x[:, :0].max(1, initial=0.0)],
    "powers of two": lambda x: [jnp.ldexp(x, 3), jnp.frexp(x)[0]],
    "lent rules": lambda x: [lax.erf_inv(x), lax.tanh(x, accuracy=lax.AccuracyMode.DEFAULT)],
    "kept apart": lambda x: [lax.optimization_barrier(x * x), lax.reduce_precision(x * x, 11, 50)],
    "derivatives taken by JAX": jax.grad(lambda x: jnp.tanh(x[ROWS % 3] @ x.T).sum()),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_second_derivatives(name):
    check_import(CASES[name], X)


@pytest.mark.parametrize("name", ["gather", "scatter", "dynamic slice", "dynamic update", "order"])
def test_under_vmap(name):
    batch = np.stack([X, -X])
    assert_trees_close(interpreted(ad.vmap(ad.from_jax(CASES[name])), batch), jax.jit(jax.vmap(CASES[name]))(batch))
