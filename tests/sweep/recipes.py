"""How to call the functions whose parameters do not say it.

A recipe takes the function, then floats to differentiate in. Their names choose their shapes: see `points.py`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg

PICKS = np.array([2, 0, 0, 1])
FLAGS = np.array([True, False, True, True])
PLACES = np.array([[2], [0], [3]])
GRID = np.array([-3.0, 0.3, 0.6, 3.0])
PRODUCT = (((1,), (0,)), ((), ()))
GATHERED = lax.GatherDimensionNumbers((), (0,), (0,))
SCATTERED = lax.ScatterDimensionNumbers((), (0,), (0,))

# The value of any required parameter of that name.
SETTINGS = {
    **dict.fromkeys(("axis", "axis1", "source", "dimension", "start_dimension", "start_index"), 0),
    **dict.fromkeys(("axis2", "destination", "kth", "obj", "shift", "index", "pad_width"), 1),
    **dict.fromkeys(("k", "n", "repeats", "slice_size", "limit_index", "deg"), 2),
    **dict.fromkeys(("axes", "dimensions"), (0,)),
    **dict.fromkeys(("shape", "new_sizes"), (3, 3)),
    **dict.fromkeys(("dtype", "new_dtype"), np.float64),
    **dict.fromkeys(("reps", "new_shape"), (2, 2)),
    "indices_or_sections": 3,
    "permutation": (1, 0),
    "index_dtype": np.int32,
    "rank": 3,
}
# Parameters that take several arrays.
LISTS = ("arrays", "tup", "operands")


def squares(tree):
    """The signs or phases of singular vectors and their like are not defined."""
    return jax.tree.map(lambda y: y * y.conj(), tree)


def on_two_devices(f):
    return jax.vmap(f, axis_name="devices")


def rotations(f, x, y, v):
    first, second = f.from_quat(x), f.from_rotvec(v) * f.from_euler("zyx", y[:3]) * f.from_mrp(v)
    third = f.from_matrix((first * second.inv()).as_matrix())
    return third.apply(v), third.as_euler("zxz"), second.as_rotvec(), first.as_mrp(), first.magnitude()


def ragged_product(f, m, e):
    numbers = lax.RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), [0], [0])
    return f(m, e, np.int32([1, 2]), numbers)


_NUMPY = {
    "apply_along_axis": lambda f, m: f(jnp.cumprod, 0, m),
    "apply_over_axes": lambda f, e: f(jnp.prod, e, (0, 2)),
    "average": lambda f, m, v: f(m, 0, v),
    "bincount": lambda f, x: f(PICKS, x, length=3),
    "choose": lambda f, x, y, z: f(PICKS, [x, y, z], mode="clip"),
    "clip": lambda f, x, y: f(x, y, 1.0),
    "compress extract": lambda f, x: f(FLAGS, x, size=3),
    "dsplit": lambda f, e: f(e, 2),
    "einsum": lambda f, m, e: [f("ii,aib->ab", m, e), f("ij,kj,kl", m, m, m)],
    "fill_diagonal": lambda f, m, v: f(m, v, inplace=False),
    "fromfunction": lambda f, t: f(lambda i, j: jnp.sin(t * i + j), (2, 2)),
    "frompyfunc": lambda f, x: f(lambda p, q: p * jnp.sin(q), 2, 1).accumulate(x),
    "full": lambda f, t: f((2,), t),
    "full_like": lambda f, x, t: f(x, t),
    "geomspace linspace logspace": lambda f, t, u: f(t, u, 4),
    "gradient": lambda f, x, t: f(x, t),
    "histogram": lambda f, x, y: f(x, 3, weights=y, density=True),
    "histogram2d": lambda f, x, y, z: f(x, y, 2, weights=z, density=True),
    "hypot": lambda f, x, y: f(x + 2, y + 2),
    "insert": lambda f, x, t: f(x, 1, t),
    "interp": lambda f, x, y, z: f(x, GRID + y / 20, z),
    "intersect1d setdiff1d setxor1d union1d": lambda f, x, y: f(x, jnp.append(y, x[0]), size=3),
    "kaiser": lambda f, t: f(4, t),
    "ldexp": lambda f, x: f(x, PICKS),
    "meshgrid ix_": lambda f, x, v: f(x, v),
    "nanpercentile percentile": lambda f, m, t: f(m, 40 * t, 0),
    "nanquantile quantile": lambda f, m, t: f(m, t / 2, 0),
    "pad": lambda f, x: [f(x, 2, mode) for mode in ("constant", "reflect", "wrap", "mean", "linear_ramp", "maximum")],
    "permute_dims": lambda f, m: f(m, (1, 0)),
    "piecewise": lambda f, x: f(x, [x < 0.5], [jnp.sin, jnp.exp]),
    "place": lambda f, x, v: f(x, FLAGS, v, inplace=False),
    "poly polyder polyint": lambda f, x: f(x),
    "polydiv polymul polyadd polysub": lambda f, x, v: f(x, v),
    "polyfit": lambda f, x, y: f(x + np.arange(4), y, 2),
    "put": lambda f, x, v: f(x, PLACES[:, 0], v, inplace=False),
    "put_along_axis": lambda f, x, v: f(x, PLACES[:, 0], v, 0, inplace=False),
    "roots": lambda f, x: f(x, strip_zeros=False),
    "select": lambda f, x, y: f([x < 0.3, y < 0.6], [x, y]),
    "take take_along_axis": lambda f, x: f(x, PICKS),
    "unique unique_all unique_counts unique_inverse unique_values": lambda f, x: f(x, size=3),
    "unwrap": lambda f, x: f(9 * x),
    "vectorize": lambda f, m, v: f(jnp.dot, signature="(n),(n)->()")(m, v),
    "where": lambda f, x, y: f(x < y, x, y),
    "linalg.cholesky": lambda f, s: [f(s), f(s, upper=True)],
    "linalg.eigh": lambda f, s: squares([f(s), f(s @ s.T.conj(), "U", symmetrize_input=False)]),
    "linalg.eigvalsh": lambda f, s: f(s),
    "linalg.lstsq": lambda f, r, x: f(r, x),
    "linalg.matrix_power": lambda f, a: [f(a, 3), f(a, -2)],
    "linalg.norm linalg.matrix_norm": lambda f, a: [f(a, ord=ord_) for ord_ in ("fro", "nuc", 2, 1, np.inf)],
    "linalg.vector_norm": lambda f, x: [f(x, ord=ord_) for ord_ in (2, 1, 3, np.inf)],
    "linalg.qr linalg.pinv": lambda f, r: squares(f(r)),
    "linalg.svd": lambda f, r: squares(f(r, full_matrices=False)),
    "linalg.tensorinv": lambda f, a: f(a, 1),
    "linalg.tensorsolve": lambda f, a, v: f(a, v),
}

_NN = {
    "dot_product_attention": lambda f, e: f(e, e * e, jnp.sin(e), is_causal=True),
    "glu": lambda f, x: f(x),
    "one_hot": lambda f, x: x * f(PICKS, 4),
    "scaled_dot_general": lambda f, m, a: f(m, a, PRODUCT, np.float64),
    "log_softmax": lambda f, r: [f(r), jnp.exp(f(r, 0, where=FLAGS[:, None]))],
    "softmax logsumexp logmeanexp standardize": lambda f, r: [f(r, 0), f(r, 0, where=FLAGS[:, None])],
}

_LAX = {
    "all_gather pmax pmean pmin psum": lambda f, m: on_two_devices(lambda v: f(v, "devices"))(m),
    "all_to_all": lambda f, m: on_two_devices(lambda v: f(v, "devices", 0, 0))(m),
    "ppermute": lambda f, m: on_two_devices(lambda v: f(v, "devices", [(0, 1), (1, 2), (2, 0)]))(m),
    "pshuffle": lambda f, m: on_two_devices(lambda v: f(v, "devices", [1, 2, 0]))(m),
    "psum_scatter": lambda f, m: on_two_devices(lambda v: f(v, "devices"))(m),
    "pswapaxes": lambda f, m: on_two_devices(lambda v: f(v, "devices", 0))(m),
    "associative_scan": lambda f, x: f(jnp.multiply, x),
    "betainc": lambda f, x: f(np.full(4, 2.5), np.full(4, 1.5), x),
    "bitcast_convert_type": lambda f, x: x * f(x, np.float64),
    "block_slice": lambda f, x: f(x, (2,), (1,)),
    "block_update": lambda f, x, y: f(x, y[:2], (1,)),
    "broadcast": lambda f, x: f(x, (2,)),
    "broadcast_in_dim": lambda f, x: f(x, (4, 2), (0,)),
    "composite": lambda f, x: f(jnp.sin, "my.sine")(x),
    "cond": lambda f, x: f(x[0] < 0.5, jnp.sin, jnp.exp, x),
    "conv conv_general_dilated": lambda f, e: f(e, jnp.sin(e[..., :2]), (1,), "SAME"),
    "conv_general_dilated_local": lambda f, e: f(e, jnp.sin(jnp.tile(e[..., :3], (1, 2, 1))), (1,), "VALID", (2,)),
    "conv_general_dilated_patches": lambda f, e: f(e, (2,), (1,), "SAME"),
    "conv_transpose": lambda f, e: f(e, jnp.sin(e.mT), (2,), "SAME"),
    "conv_with_general_padding": lambda f, e: f(e, jnp.sin(e[..., :2]), (1,), [(1, 0)], (2,), (2,)),
    "custom_linear_solve": lambda f, s, v: f(
        lambda w: (s + s.T) @ w, v, lambda _, w: jnp.linalg.solve(s + s.T, w), symmetric=True
    ),
    "custom_root": lambda f, t: f(lambda y: y**3 - t, t, lambda *_: jnp.cbrt(t), lambda g, y: y / g(1.0)),
    "dot_general": lambda f, m, a: f(m, a, PRODUCT),
    "dynamic_slice": lambda f, x: f(x, [(5 * x[0]).astype(int)], [2]),
    "dynamic_update_slice": lambda f, x, y: f(x, y[:2], [(5 * x[0]).astype(int)]),
    "dynamic_update_index_in_dim": lambda f, m, v: f(m, v, 1, 0),
    "dynamic_update_slice_in_dim": lambda f, x, v: f(x, v, 1, 0),
    "fft": lambda f, x, y: [
        f(x.real, lax.FftType.RFFT, (4,)),
        *[f(x + 1j * y, kind, (4,)) for kind in (lax.FftType.FFT, lax.FftType.IFFT)],
        *[f(x + 1j * y, lax.FftType.IRFFT, (length,)) for length in (6, 7)],
    ],
    "fori_loop": lambda f, x: f(0, 3, lambda i, y: jnp.sin(y) * x[i], x),
    "full": lambda f, t: f((2,), t),
    "full_like": lambda f, x, t: f(x, t),
    "gather": lambda f, x: f(x, PLACES, GATHERED, (1,)),
    "igamma igammac": lambda f, x: f(np.full(4, 2.5), x),
    "imag real": lambda f, x, y: f(jnp.exp(x + 1j * y)),
    "index_take": lambda f, m: f(m, (PICKS,), (1,)),
    "integer_pow": lambda f, x: [f(x, 3), f(x + 3, -2)],
    "map": lambda f, m: f(jnp.cumprod, m, batch_size=2),
    "nd_loop": lambda f, x: f((2, 2), lambda i, j, y: jnp.sin(y) * x[i + j], x),
    "pad": lambda f, x, t: f(x, t, [(1, -1, 1)]),
    "platform_dependent": lambda f, x: f(x, default=jnp.sin, tpu=jnp.cos),
    "polygamma": lambda f, x: f(PICKS.astype(float), x),
    "polynomial": lambda f, x, y: f(x, [y, 2.0, y * y]),
    "ragged_dot": lambda f, m, e: f(m, e, np.int32([1, 2])),
    "ragged_dot_general": ragged_product,
    "reduce": lambda f, m: f(m, 0.0, lambda p, q: p + q + p * q, (0,)),
    "reduce_precision": lambda f, x: f(x, 11, 50),
    "reduce_window": lambda f, m: [
        f(x, start, combine, (2, 2), (1, 1), "SAME")
        for x, start, combine in ((m, 0.0, lax.add), (m.real, -np.inf, lax.max))
    ],
    "scan": lambda f, m, v: f(lambda carry, row: (jnp.sin(carry * row), carry), v, m),
    "scatter scatter_add scatter_sub scatter_mul scatter_min scatter_max": lambda f, x, v: f(
        x, PLACES, v, SCATTERED, unique_indices=True
    ),
    "scatter_apply": lambda f, x: f(x, PLACES, jnp.sin, SCATTERED, update_shape=(3,)),
    "select select_n": lambda f, x, y: f(x < y, x, y),
    "slice": lambda f, x: f(x, (1,), (4,), (2,)),
    "split": lambda f, x: f(x, (1, 3)),
    "squeeze": lambda f, x: f(x[None], (0,)),
    "switch": lambda f, x: f((3 * x[0]).astype(int), [jnp.sin, jnp.exp, jnp.square], x),
    "while_loop": lambda f, x: f(lambda c: c[0] < 3, lambda c: (c[0] + 1, jnp.sin(c[1]) * x), (0, x)),
    "with_sharding_constraint": lambda f, x: f(x, jax.sharding.SingleDeviceSharding(jax.devices()[0])),
    "zeta": lambda f, x: f(np.full(4, 2.5), x),
    "linalg.cholesky": lambda f, s: f(s),
    "linalg.cholesky_update": lambda f, a, v: f(jnp.triu(a), v),
    "linalg.eigh": lambda f, s: squares(f(s, lower=False)),
    "linalg.householder_product": lambda f, a, v: f(a, v),
    "linalg.ormqr": lambda f, a, v, m: f(a, v, m),
    "linalg.qr": lambda f, a: squares([f(a), f(a, pivoting=True)]),
    "linalg.svd": lambda f, a: squares(f(a)),
    "linalg.tridiagonal_solve": lambda f, x, y, z, r: f(x.at[0].set(0), y + 5, z.at[3].set(0), r),
}

_SCIPY = {
    "cluster.vq.vq": lambda f, r, m: f(r, m),
    "integrate.trapezoid": lambda f, x, y: f(x, y),
    "interpolate.RegularGridInterpolator": lambda f, r, m: f((GRID, GRID[[0, 1, 3]]), r)(m[:, :2]),
    "linalg.cho_factor linalg.cholesky": lambda f, s: f(s),
    "linalg.cho_solve": lambda f, s, v: f(linalg.cho_factor(s + s.T.conj()), v),
    "linalg.eigh": lambda f, s: squares(f(s)),
    "linalg.eigh_tridiagonal": lambda f, x, v: f(x, v, eigvals_only=True),
    "linalg.funm": lambda f, a: f(a, jnp.sin),
    "linalg.leslie": lambda f, x, v: f(x, v),
    "linalg.lu_solve": lambda f, a, v: f(linalg.lu_factor(a), v),
    "linalg.polar": lambda f, a: f(a, method="svd"),
    "linalg.qr linalg.svd": lambda f, a: squares(f(a)),
    "linalg.solve": lambda f, a, s, v: [f(a, v), f(s + s.T.conj(), v, assume_a="pos")],
    "ndimage.map_coordinates": lambda f, r, x, y: f(r, [3 * x, 2 * y], 1, "mirror"),
    "optimize.minimize": lambda f, v: f(lambda w: jnp.sum((w - v) ** 2), np.zeros(3), method="BFGS").x,
    "signal.csd": lambda f, x, y: f(x, y, nperseg=2),
    "signal.stft signal.welch": lambda f, x: f(x, nperseg=2),
    "signal.istft": lambda f, m: f(m),
    "sparse.linalg.bicgstab sparse.linalg.gmres": lambda f, a, v: f(a, v, tol=1e-13)[0],
    "sparse.linalg.cg": lambda f, s, v: f(s + s.T.conj(), v, tol=1e-13)[0],
    "spatial.transform.Rotation": rotations,
    # It is defined only up to the last time.
    "spatial.transform.Slerp": lambda f, r, x: f.init(GRID, jax.scipy.spatial.transform.Rotation.from_rotvec(r))(
        0.9 * x
    ),
    "special.bessel_jn": lambda f, x: f(x + 5, v=2, n_iter=20),
    "special.betainc special.betaincinv": lambda f, x: f(2.5, 1.5, x),
    "special.gammainc special.gammaincc special.gammaincinv special.gammainccinv": lambda f, x: f(2.5, x),
    "special.expn special.polygamma special.iv special.jn special.kn special.yn": lambda f, x: f(2, x),
    "special.factorial": lambda f, x: f(x),
    "special.hyp1f1": lambda f, x: f(1.5, 2.5, x),
    "special.hyp2f1": lambda f, x: f(1.5, 0.5, 2.5, x),
    "special.logsumexp": lambda f, x, y: f(x, b=y, return_sign=True),
    "special.multigammaln": lambda f, x: f(x + 1, 2),
    "special.ndtri_exp": lambda f, x: f(-x),
    "special.sph_harm_y": lambda f, x, y: f(PICKS + 1, PICKS, x, y, n_max=3),
    "special.zeta": lambda f, x, y: f(x * x + 2, y),
    "stats.gaussian_kde": lambda f, x, v: f(x).logpdf(v),
    "stats.dirichlet.logpdf stats.dirichlet.pdf": lambda f, x, y: f(x / x.sum(), y),
    "stats.multinomial.logpmf stats.multinomial.pmf": lambda f, x: f(PICKS, 3, x / x.sum()),
    "stats.multivariate_normal.logpdf stats.multivariate_normal.pdf": lambda f, m, v, s: f(m, v, s),
}


def _distributions(names, methods, recipe):
    return {" ".join(f"stats.{name}.{method}" for name in names.split() for method in methods.split()): recipe}


_DENSITIES, _TAILS, _MASSES = "pdf logpdf", "cdf logcdf sf logsf", "pmf logpmf"
_SCIPY |= {
    **_distributions("bernoulli", f"{_MASSES} cdf", lambda f, x: f(FLAGS * 1, x)),
    **_distributions("geom poisson", _MASSES, lambda f, x: f(PICKS + 1, x)),
    **_distributions("poisson", "cdf", lambda f, x: f(PICKS, x)),
    **_distributions("binom nbinom", _MASSES, lambda f, x: f(PICKS, 3, x)),
    **_distributions("betabinom", _MASSES, lambda f, x, y: f(PICKS, 3, x, y)),
    **_distributions("beta", _TAILS, lambda f, x, t: f(x, 2.5, 1.5, scale=1 + t)),
    **_distributions("chi2 gamma", _TAILS, lambda f, x, t: f(x, 2.5, scale=t)),
    **_distributions("poisson", "entropy", lambda f, x: f(40 * x * x + 0.5)),
    # JAX 0.10 cannot differentiate these in their scale.
    **_distributions("gumbel_l gumbel_r", _DENSITIES, lambda f, x, t: f(x, t)),
    **_distributions("gennorm", "cdf", lambda f, x: f(x, 1.5)),
    **_distributions("pareto", f"{_DENSITIES} {_TAILS}", lambda f, x, y, t: f(x + 1, y, scale=t)),
    **_distributions("truncnorm", f"{_DENSITIES} {_TAILS} ppf isf", lambda f, x, y, z: f(x, -y, 1 + z)),
}

# A draw moves with the parameters of its distribution.
_RANDOM = {
    "chisquare gamma loggamma pareto rayleigh lognormal wald dirichlet": lambda f, x: f(jax.random.key(0), x),
    "t": lambda f, x: f(jax.random.key(0), x, (4,)),
    "beta f": lambda f, x, y: f(jax.random.key(0), x, y),
    "double_sided_maxwell weibull_min": lambda f, t, u: f(jax.random.key(0), t, u),
    "multivariate_normal": lambda f, v, s: f(jax.random.key(0), v, s),
    "triangular": lambda f, x, y, z: f(jax.random.key(0), -x, y, 1 + z),
    "truncated_normal": lambda f, x, y: f(jax.random.key(0), -x, y),
    "uniform": lambda f, x, y: f(jax.random.key(0), (4,), float, -x, y),
    "choice": lambda f, x: f(jax.random.key(0), x, (3,)),
    "permutation": lambda f, x: f(jax.random.key(0), x),
}

RECIPES = {
    f"{module}.{name}": recipe
    for module, table in {"numpy": _NUMPY, "nn": _NN, "lax": _LAX, "scipy": _SCIPY, "random": _RANDOM}.items()
    for names, recipe in table.items()
    for name in names.split()
}
