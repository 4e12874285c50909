"""Complex values follow JAX's conventions, in whichever mode the planner takes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
import autodiff.jax as aj
import autodiff.numpy as xp
from tests.support.comparing import assert_same, interpreted, nested
from tests.support.counting import product_work
from tests.support.records import uniform

X = uniform(3)
Z = uniform(3, seed=1) + 1j * uniform(3, seed=2)


def tangled(xp, z):
    """It is not holomorphic, so a derivative that takes i for a scalar comes out wrong."""
    return xp.sin(z) * xp.conj(xp.cumsum(z)) * 0.5j + xp.abs(z) * xp.imag(z * z)


field = lambda xp, x: tangled(xp, xp.exp((0.3 + 1j) * x))
energy = lambda xp, z: xp.sum(xp.real(tangled(xp, z) ** 2) + xp.angle(z))

# Each takes the transforms, and the operators.
NESTS = {
    "grad": lambda E, xp: E.grad(lambda z: energy(xp, z))(Z),
    "grad in one number": lambda E, xp: E.grad(lambda z: energy(xp, z * X))(Z[0]),
    "grad of grad": lambda E, xp: E.grad(lambda z: energy(xp, E.grad(lambda w: energy(xp, w * X))(z) * X))(Z[0]),
    "jvp of grad": lambda E, xp: E.jvp(E.grad(lambda z: energy(xp, z)), (Z,), (1j * X,)),
    "jvp along i": lambda E, xp: E.jvp(lambda z: tangled(xp, z * Z), (Z[0],), (2j,)),
    "vjp": lambda E, xp: E.vjp(lambda z: tangled(xp, z), Z)[1](Z[::-1]),
    "vjp to reals": lambda E, xp: E.vjp(lambda x: field(xp, x), X)[1](Z),
    "jacfwd of a sum": lambda E, xp: E.jacfwd(E.jacfwd(lambda x: field(xp, x).sum()))(uniform(9)),
    "jacrev": lambda E, xp: E.jacrev(lambda z: tangled(xp, z * Z).imag)(Z[0]),
    "a promise that is not kept": lambda E, xp: [
        jacobian(lambda z: tangled(xp, z), holomorphic=True)(Z) for jacobian in (E.jacfwd, E.jacrev, E.hessian)
    ],
    "holomorphic": lambda E, xp: nested(lambda f: E.grad(f, holomorphic=True), xp.tanh, 3)(Z[0]),
    "complex weights": lambda E, xp: [
        (E.jacfwd(lambda x: field(xp, x).sum())(X) * Z).sum(),
        (xp.diag(E.jacfwd(E.jacfwd(lambda x: field(xp, x).sum()))(X)) * Z).sum(),
        E.grad(lambda z: energy(xp, z))(Z) @ Z,
    ],
    "spectral": lambda E, xp: E.hessian(lambda u: xp.sum(xp.fft.irfft2(xp.fft.rfft2(u) ** 2 * Z) ** 3))(uniform(2, 4)),
}


@pytest.mark.parametrize("name", NESTS)
def test_a_nest_gives_the_numbers_of_jax(name):
    expected = jax.jit(lambda: NESTS[name](jax, jnp))()
    for planner in (True, False):
        assert_same(interpreted(lambda: NESTS[name](ad, xp), planner=planner), expected)


@pytest.mark.filterwarnings("error")
def test_code_written_for_jax_is_planned(some):
    for nest in some(NESTS.values(), 3):
        assert_same(aj.jit(lambda nest=nest: nest(aj, jnp))(), jax.jit(lambda nest=nest: nest(jax, jnp))())


def test_jax_differentiates_through_our_rules():
    ours = lambda z: energy(jnp, ad.grad(lambda w: energy(xp, w))(z))
    assert_same(jax.grad(ours)(Z), jax.jit(jax.grad(lambda z: energy(jnp, jax.grad(energy, 1)(jnp, z))))(Z))


def test_a_pinned_mode_gives_the_other_modes_jacobian():
    @ad.custom_vjp
    def in_reverse(x):
        return xp.cumsum(x)

    in_reverse.defvjp(lambda x: (xp.cumsum(x), None), lambda _, g: (xp.cumsum(g[::-1])[::-1],))
    got = interpreted(ad.jacfwd(lambda x: field(xp, in_reverse(x))), X)
    assert_same(got, interpreted(ad.jacfwd(lambda x: field(xp, xp.cumsum(x))), X))

    doubled = lambda z: ad.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * 2), (0, z))[1]
    for transform in (ad.grad, ad.jacrev):
        got = interpreted(transform(lambda z: energy(xp, doubled(z))), Z / 4)
        assert_same(got, interpreted(lambda z: ad.vjp(lambda z: energy(xp, 4 * z), z)[1](1.0), Z / 4))


@pytest.mark.parametrize("dimension", [3, 8])
@pytest.mark.parametrize("factor", [1.0, 0.5j])
def test_the_laplacian_of_a_complex_field_is_collapsed(dimension, factor):
    first, hidden = uniform(dimension, 16), uniform(16, 16) * (1 + 0.1j) / 8
    psi = lambda x: xp.sum(xp.tanh(xp.exp(1j * (x @ first)) @ hidden))
    laplacian, x = lambda x: xp.trace(factor * ad.hessian(psi)(x)), uniform(dimension)
    assert product_work(laplacian, x) <= (dimension + 2) * product_work(psi, x)
    parts = [ad.laplacian(lambda x, part=part: part(psi(x))) for part in (xp.real, xp.imag)]
    assert_same(interpreted(laplacian, x), interpreted(lambda x: factor * (parts[0](x) + 1j * parts[1](x)), x))


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "acosh", "atanh"])
@pytest.mark.parametrize("side", [1.0, -1.0])
def test_on_a_branch_cut_the_slope_is_that_of_the_values_side(name, side):
    both = lambda z: ad.jvp(getattr(xp, name), (z,), (1 + 0j,))
    on, beside = (np.array(complex(-2, side * height)) for height in (0.0, 1e-13))
    assert_same(interpreted(both, on), interpreted(both, beside))


def test_passes_keep_the_side_of_a_branch_cut():
    roots = lambda z: [xp.sqrt(-z), xp.sqrt(-z + 0j), xp.sqrt(-1 * z), xp.sqrt(0 - z)]
    assert_same(interpreted(roots, np.array(4 + 0j), stage="optimized"), [-2j, 2j, 2j, 2j])


def test_python_scalars_are_weak():
    single = np.ones(2, np.float32)
    found = interpreted(lambda x: [x * 1j, x + xp.real(1j)], single)
    assert [y.dtype for y in found] == [np.complex64, np.float32]
    assert ad.grad(lambda z: xp.abs(z * single).sum())(1j).dtype == np.complex128


REFUSED = {
    "output is complex": lambda: ad.grad(lambda x: x * 1j)(1.0),
    "argument is complex": lambda: ad.laplacian(xp.abs)(1j),
    "must all be complex": lambda: ad.grad(xp.sin, holomorphic=True)(1.0),
    "the shape and dtype": lambda: ad.jvp(xp.sin, (1.0,), (1j,)),
    "real part alone": lambda: ad.gradients(1j * (x := ad.variable(X)), x),
    "would cut them off": lambda: ad.variable(X).at[0].set(1j),
    "no complex numbers": lambda: xp.maximum(Z, 0),
}


@pytest.mark.parametrize("message", REFUSED)
def test_no_part_is_dropped_silently(message):
    with pytest.raises(TypeError, match=message):
        REFUSED[message]()


def test_a_cast_to_reals_warns():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert_same(xp.astype(Z, float), Z.real)
