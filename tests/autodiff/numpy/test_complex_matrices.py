"""Derivatives of complex matrices, and of general spectra, against a polynomial through NumPy's values on a line."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted, nested
from tests.support.records import uniform


def drawn(*shape, seed=0):
    return uniform(*shape, seed=2 * seed) + 1j * uniform(*shape, seed=2 * seed + 1)


adjoint = lambda a: a.conj().T
hermitian = lambda a: (a + adjoint(a)) / 2
U, V = (np.linalg.qr(drawn(3, 3, seed=seed))[0] for seed in (1, 2))
B, PSI = drawn(3, 3, seed=3), drawn(3, seed=4)


def derivatives(function, order, **options):
    """At 0, all in forward mode and all in reverse mode."""
    forward = lambda f: lambda t: ad.jvp(f, (t,), (1.0,))[1]
    reverse = lambda f: lambda t: ad.vjp(f, t)[1](1.0)[0]
    return [interpreted(nested(mode, function, order), np.array(0.0), **options) for mode in (forward, reverse)]


def assert_smooth(function, a, thorough, direction=None):
    direction = drawn(*a.shape, seed=5) / len(a) if direction is None else direction
    along = lambda module: lambda t: module.sum(module.real(function(module, a + t * direction, t) * (0.6 + 0.8j)))
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(along(np)), 11, [-0.05, 0.05])
    for order, planner in [(3, True), (2, False)] if thorough else [(2, True)]:
        assert_same(derivatives(along(xp), order, planner=planner), [fit.deriv(order)(0)] * 2, 1e-6)


def of_eigh(function):
    return lambda xp, a, t: function(xp, *xp.linalg.eigh(hermitian(a)), t)


def of_svd(function):
    return lambda xp, a, t: function(xp, *xp.linalg.svd(a, full_matrices=False))


evolved = of_eigh(lambda xp, w, v, t: (v * xp.exp(-1j * w * (1 + t))) @ adjoint(v) * B)
TIED = U @ np.diag([1.0, 1, 2]) @ adjoint(U)
STRETCHED = U @ np.diag([2.0, 2, 1]) @ V
AT_TIES = {
    "a sum": (of_eigh(lambda xp, w, v, t: xp.log(w).sum()), TIED),
    "a complex product": (of_eigh(lambda xp, w, v, t: xp.prod(w + 1j * t + 0.5j)), TIED),
    "time evolution": (evolved, TIED),
    "time evolution by a real matrix": (lambda xp, a, t: evolved(xp, a.real, t), np.diag([1.0, 1, 2])),
    "a diagonal factor": (of_eigh(lambda xp, w, v, t: v @ xp.diag(xp.sqrt(w)) @ adjoint(v) @ PSI), TIED),
    "overlaps": (of_eigh(lambda xp, w, v, t: xp.abs(adjoint(v) @ PSI) ** 2 @ xp.exp(-w)), TIED),
    "a thermal mean": (of_eigh(lambda xp, w, v, t: (v.conj() * (B @ v)).sum(0).real @ xp.exp(-w)), TIED),
    "the simple pair": (of_eigh(lambda xp, w, v, t: w[2] * v[0, 2] * v[1, 2].conj()), TIED),
    "the nuclear norm": (lambda xp, a, t: xp.linalg.norm(a, "nuc"), STRETCHED),
    "the polar factor": (of_svd(lambda xp, u, s, vh: u @ vh * B), STRETCHED),
    "a wide polar factor": (of_svd(lambda xp, u, s, vh: u @ vh * B[:2]), V[:2]),
    "an odd function, at zero": (of_svd(lambda xp, u, s, vh: (u * xp.tanh(s)) @ vh * B), np.outer(U[0], V[0])),
    "the simple triple": (of_svd(lambda xp, u, s, vh: s[2] * u[0, 2] * vh[2, 1]), STRETCHED),
    "a simple triple of a tall matrix": (of_svd(lambda xp, u, s, vh: u[0, 1] * vh[1, 1]), B[:, :2] + 2 * np.eye(3, 2)),
}


@pytest.mark.parametrize("name", AT_TIES)
def test_what_is_smooth_at_a_tie_has_its_derivatives(name, sweeping):
    assert_smooth(*AT_TIES[name], sweeping)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (of_eigh(lambda xp, w, v, t: w[0]), TIED),
        (of_eigh(lambda xp, w, v, t: v @ v.T), TIED),
        (lambda xp, a, t: xp.linalg.norm(a, "nuc"), U @ np.diag([2.0, 1, 0])),
        (lambda xp, a, t: xp.linalg.eigvals(a).real.min(), B @ np.diag([1.0, 1, 2]) @ np.linalg.inv(B)),
        (lambda xp, a, t: xp.linalg.eigvals(a).real.min(), B @ [[1.0, 1, 0], [0, 1, 0], [0, 0, 2]] @ np.linalg.inv(B)),
    ],
)
def test_what_has_no_derivative_at_a_tie_is_nan(function, a):
    assert np.isnan(derivatives(lambda t: xp.sum(function(xp, a + t * B, t)).real, 1)).all()


def dominant(xp, a, t):
    values, vectors = xp.linalg.eig(a)
    at = xp.argmax(values.real + 0.1 * values.imag)
    return values[at] * (vectors[0, at] * vectors[1, at] + 1)


@pytest.mark.parametrize(
    "a",
    [
        B + np.diag([0, 2, 4]),
        np.array([[1.0, 2, 0], [-1, 1, 1], [0.3, 0, -1]]),
        np.array([[0.0, 1, 1], [0, 0, 1], [0, 0, 2]]),
        np.diag([*[0.0] * 32, 3]) + drawn(33, 33) / 33,
    ],
    ids=["complex", "real", "beside a Jordan block", "large"],
)
def test_a_simple_eigenpair_of_any_matrix(a, sweeping):
    direction = drawn(*a.shape, seed=5) / len(a)
    assert_smooth(dominant, a, sweeping, direction if np.iscomplexobj(a) else direction.real)


def test_a_badly_scaled_matrix_has_no_tie():
    frequency = lambda k: xp.linalg.eigvals(xp.array([[0, 1], [-k, 0]], np.float32)).imag.max()
    assert_same(interpreted(ad.grad(frequency), np.float32(1e8)) * 2e4, 1.0, 1e-5)


def test_imported_eigenvalues_keep_their_gradient_at_a_tie_and_gain_higher_orders():
    size = lambda a: jnp.sum(jnp.abs(jnp.linalg.eigvals(a)) ** 2)
    assert_same(interpreted(ad.grad(ad.from_jax(size)), np.eye(3)), 2 * np.eye(3))
    root = ad.from_jax(lambda t: jnp.linalg.eigvals(jnp.array([[0, 1], [4 + t, 0]])).real.max())
    assert_same(derivatives(root, 2), [-1 / 32] * 2)


def test_vectors_turn_as_those_of_jax_do():
    def phases(xp, a):
        (_, v), (u, _, vh) = xp.linalg.eigh(hermitian(a)), xp.linalg.svd(a)
        return v, u, vh

    def turning(E, xp):
        found, tangents = E.jvp(lambda a: phases(xp, a), (B,), (U,))
        return [x.conj() * dx for x, dx in zip(found, tangents)]

    assert_same(interpreted(lambda: turning(ad, xp)), jax.jit(lambda: turning(jax, jnp))())


@pytest.mark.parametrize("size", [3, 6])
def test_the_determinant_of_a_singular_matrix(size):
    a = drawn(size, size - 2) @ drawn(size - 2, size, seed=1) / math.sqrt(size)
    assert_smooth(lambda xp, a, t: xp.linalg.det(a), a, thorough=False)


@pytest.mark.parametrize(
    "square", [lambda z: xp.abs(z) ** 2, lambda z: xp.linalg.norm(z) ** 2, lambda z: 2 - 2 * xp.cos(xp.abs(z))]
)
def test_an_even_function_of_a_modulus_is_smooth_at_zero(square):
    assert_same(derivatives(lambda t: square(t * PSI).sum(), 2), [2 * np.vdot(PSI, PSI).real] * 2)


def test_a_fourier_transform_of_eigenvalues():
    assert_smooth(of_eigh(lambda xp, w, v, t: xp.fft.fft(w) * PSI), B, thorough=False)
